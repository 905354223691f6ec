"""NVRTC, NVVM, nvJitLink and cuLink: bytes in, bytes and a log out."""
