// The C ABI: an ordinary function.
extern "C" __device__ float halve(float x) { return x / 2; }
