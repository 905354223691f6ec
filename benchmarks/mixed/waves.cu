#include <cuda/std/complex>

#include "units.cuh"

// The intensity of the first few harmonics of a plane wave.
template <class T> __device__ T intensity(T phase, int harmonics) {
  cuda::std::complex<T> sum;
  for (int k = 1; k <= harmonics; ++k) sum += cuda::std::exp(cuda::std::complex<T>(0, k * phase));
  return T(ENERGY_UNIT) * cuda::std::norm(sum);
}

EXPORT(intensity)
