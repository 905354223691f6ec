#include <curand_kernel.h>

#include "units.cuh"

// A uniform random velocity with the variance of a given temperature.
template <class T> __device__ T thermal_noise(T temperature, int stream) {
  curandStatePhilox4_32_10_t state;
  curand_init(7, stream, 0, &state);
  return sqrt(12 * T(ENERGY_UNIT) * temperature) * (T(curand_uniform(&state)) - T(0.5));
}

EXPORT(thermal_noise)
