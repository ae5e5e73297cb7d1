"""The built-in backend: NumPy on the CPU."""

from kernelmark.backend import Ecosystem

ECOSYSTEM = Ecosystem(
    name="numpy", backend="kernelmark.backends.numpy.device:NumPy", kernels=("kernelmark.backends.numpy.kernels",)
)
