// What numba-cuda's own linker tests call. They pass this file itself to NVRTC too.
extern "C" __device__ int add_from_numba(unsigned* result, unsigned a, unsigned b) {
  *result = a + b;
  return 0;
}

extern "C" __device__ unsigned add_cabi(unsigned a, unsigned b) { return a + b; }
