// What numba-cuda's own NRT tests call.
extern "C" __device__ void* NRT_Allocate(size_t size);
extern "C" __device__ void NRT_Free(void* pointer);

extern "C" __device__ int device_allocate_deallocate(int* result) {
  NRT_Free(NRT_Allocate(8));
  *result = 0;
  return 0;
}
