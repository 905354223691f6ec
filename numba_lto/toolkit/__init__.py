"""NVIDIA's tools: which of them are in use, what may link with what, and the calls of each."""
