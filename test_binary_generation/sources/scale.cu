// FUNCTION and FACTOR make several distinct inputs from this one source.
#ifndef FUNCTION
#define FUNCTION f
#endif
#ifndef FACTOR
#define FACTOR 111.f
#endif
#ifndef LINKAGE
#define LINKAGE extern "C"
#endif

LINKAGE __device__ int FUNCTION(float* result, float x) {
  *result = x * FACTOR;
  return 0;
}
