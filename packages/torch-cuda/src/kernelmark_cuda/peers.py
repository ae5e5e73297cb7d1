"""The kernels that ship with PyTorch."""

from kernelmark.backends.torch.kernels import register

register("torch-cuda")
