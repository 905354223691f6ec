"""Running Numba's front end, and reading what goes into it and comes out of it."""
