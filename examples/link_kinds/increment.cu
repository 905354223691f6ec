extern "C" __device__ float increment(float x) { return x + 1; }
