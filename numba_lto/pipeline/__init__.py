"""From a frozen BuildRequest to an Artifact. Nothing here needs Numba."""
