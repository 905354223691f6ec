"""What ``numba-lto doctor`` finds out about an installation."""
