#pragma once

// Give every thread of the block the value that thread 0 holds.
__device__ inline float share(float value) {
  __shared__ float shared;
  if (threadIdx.x == 0) shared = value;
  __syncthreads();
  return shared;
}
