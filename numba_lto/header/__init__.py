"""All of ``Header`` that belongs to no host: queries, wrappers, typing and objects."""
