"""What both hosts need because each has a copy of Numba. A host passes in its own modules."""
