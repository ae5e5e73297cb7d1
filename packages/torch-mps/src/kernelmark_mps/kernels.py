from kernelmark.backends.torch.kernels import register

register("torch-mps")
