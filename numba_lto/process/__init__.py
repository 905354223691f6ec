"""Threads, forks and descriptors of this process, and the workers that it starts."""
