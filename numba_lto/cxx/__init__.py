"""All that knows C++ text: includes, manifests, options and the probe."""
