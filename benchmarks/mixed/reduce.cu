#include <cub/block/block_reduce.cuh>

#include "units.cuh"

// Only the first thread of the block gets the result.
template <class T> __device__ T block_mean(T value, int count) {
  using Reduce = cub::BlockReduce<T, 128>;
  __shared__ typename Reduce::TempStorage storage;
  return Reduce(storage).Sum(value) / (count * T(ENERGY_UNIT));
}

EXPORT(block_mean)
