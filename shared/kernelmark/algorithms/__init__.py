"""Framework-neutral mathematics, written once for NumPy, torch, JAX and Triton."""
