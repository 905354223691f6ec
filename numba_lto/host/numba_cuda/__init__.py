"""numba-cuda as a host. Only this folder imports Numba."""
