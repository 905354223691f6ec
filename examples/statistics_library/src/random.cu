#include <curand_kernel.h>
#include <statistics.cuh>

__device__ float uniform(std::uint64_t seed, std::uint64_t stream) {
  curandStatePhilox4_32_10_t state;
  curand_init(seed, stream, 0, &state);
  return curand_uniform(&state);
}
