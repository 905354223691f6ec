// Numba's ABI: the result goes through the first parameter, and the return value is a status.
extern "C" __device__ int square(float* result, float x) {
  *result = x * x;
  return 0;
}
