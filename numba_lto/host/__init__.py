"""What all hosts share. A host is a Python GPU compiler that numba_lto hooks into."""
