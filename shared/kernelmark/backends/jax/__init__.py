"""The adapter for JAX's arrays, which the TPU package and `kernelmark.compare` both use."""
