#include <cuda/std/cmath>

#include "units.cuh"

// Each gives the force over the distance, from the squared distance and a parameter.
template <class T> __device__ T lennard_jones(T r2, int strength) {
  T inverse6 = 1 / (r2 * r2 * r2);
  return T(ENERGY_UNIT) * strength * (2 * inverse6 - 1) * inverse6 / r2;
}

template <class T> __device__ T morse(T r2, int stiffness) {
  T r = cuda::std::sqrt(r2), e = cuda::std::exp(stiffness * (1 - r));
  return T(ENERGY_UNIT) * stiffness * (e * e - e) / r;
}

template <class T> __device__ T yukawa(T r2, int screening) {
  T r = cuda::std::sqrt(r2);
  return T(ENERGY_UNIT) * cuda::std::exp(-screening * r) * (1 + screening * r) / (r2 * r);
}

EXPORT(lennard_jones)
EXPORT(morse)
EXPORT(yukawa)
