"""numba-cuda-mlir as a host. Only this folder imports it."""
