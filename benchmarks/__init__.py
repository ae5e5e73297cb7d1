"""How good Kernelmark itself is. Each module prints its figures beside their targets."""
