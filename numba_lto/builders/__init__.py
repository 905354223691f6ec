"""Building ahead: forked builders fill the cache with the kernels that will be needed."""
