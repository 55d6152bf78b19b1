"""Name a memory limit, and a JAX function runs inside it with the same maths."""
