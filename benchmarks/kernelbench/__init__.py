"""How well kernels are judged against references that nobody here wrote: KernelBench's problems."""
