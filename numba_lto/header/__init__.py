"""All of ``Header`` that belongs to no host."""
