"""The prototype check: a call of linked code is right, or it is refused."""
