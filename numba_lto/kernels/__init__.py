"""The way of one kernel, on any host. It starts in `building.build_kernel`."""
