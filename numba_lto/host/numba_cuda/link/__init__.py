"""What numba-cuda links: its linkable objects and ``Linker``."""
