"""What depends on JAX's internals, or on the machine."""
