#pragma once
#include <cstdint>

#ifndef BLOCK_SIZE
#error "Define BLOCK_SIZE as the number of threads in a block."
#endif

extern "C" {
__device__ float block_sum(float x);
__device__ float block_running_sum(float x);
__device__ float uniform(std::uint64_t seed, std::uint64_t stream);
}
