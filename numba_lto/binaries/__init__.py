"""From the bytes of a linker input to its kind, architectures, producer and symbols."""
