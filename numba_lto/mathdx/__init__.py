"""Cache what nvmath-python compiles for itself: libmathdx's calls of NVRTC, and cuRAND's shim."""
