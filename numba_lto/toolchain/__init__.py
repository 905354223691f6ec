"""Which CUDA libraries are in use, and what may link with what."""
