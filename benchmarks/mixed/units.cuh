#pragma once

constexpr double ENERGY_UNIT = 1.125;

// Numba's calling convention returns a result through the first parameter.
#define EXPORT_AS(name, symbol, T) \
  extern "C" __device__ int symbol(T* out, T x, int n) { *out = name(x, n); return 0; }
#define EXPORT(name) EXPORT_AS(name, name##_float32, float) EXPORT_AS(name, name##_float64, double)
