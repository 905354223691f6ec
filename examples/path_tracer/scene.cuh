// Vectors, balls and a camera, as a CUDA C++ program would have them.
#pragma once
#include <curand_kernel.h>

struct Vec {
  float x, y, z;
  __device__ Vec operator-() const { return {-x, -y, -z}; }
  __device__ Vec& operator+=(Vec v) { x += v.x; y += v.y; z += v.z; return *this; }
  __device__ Vec& operator*=(Vec v) { x *= v.x; y *= v.y; z *= v.z; return *this; }
};
inline __device__ Vec operator+(Vec a, Vec b) { return a += b; }
inline __device__ Vec operator-(Vec a, Vec b) { return a += -b; }
inline __device__ Vec operator*(Vec a, Vec b) { return a *= b; }
inline __device__ Vec operator*(Vec a, float s) { return a *= {s, s, s}; }
inline __device__ float dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
inline __device__ Vec unit(Vec v) { return v * rsqrtf(dot(v, v)); }

struct Ball {
  Vec centre;
  float radius;
  Vec colour;
  bool is_mirror;
};
