"""Building before the launch: recordings, ``precompile``, ``build`` and bundles."""
