#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <statistics.cuh>

#include "share.cuh"

__device__ float block_sum(float x) {
  using Reduce = cub::BlockReduce<float, BLOCK_SIZE>;
  __shared__ Reduce::TempStorage storage;
  return share(Reduce(storage).Sum(x));
}

__device__ float block_running_sum(float x) {
  using Scan = cub::BlockScan<float, BLOCK_SIZE>;
  __shared__ Scan::TempStorage storage;
  Scan(storage).InclusiveSum(x, x);
  return x;
}
