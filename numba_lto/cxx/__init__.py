"""All that knows C++ text: includes, manifests, options, the probe and precompiled headers."""
