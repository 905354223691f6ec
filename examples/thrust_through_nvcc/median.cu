#include <thrust/execution_policy.h>
#include <thrust/sort.h>

#include <vector>

extern "C" __device__ float median(float* values, int count) {
  thrust::sort(thrust::seq, values, values + count);
  return values[count / 2];
}

// Host code may stay in the file. Only the device code is linked.
float median_on_host(std::vector<float> values) {
  thrust::sort(thrust::seq, values.begin(), values.end());
  return values[values.size() / 2];
}
