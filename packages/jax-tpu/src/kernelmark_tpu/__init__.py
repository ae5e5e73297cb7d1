"""Kernelmark's JAX backend: XLA and Splash attention on a TPU slice, or on the CPU without one."""

from kernelmark.backend import Ecosystem
from kernelmark_tpu.pci import has_tpu

# libtpu asks the cloud's metadata address for the slice's shape. Only a TPU host needs that, or has one to ask.
OFF_TPU = {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}

ECOSYSTEM = Ecosystem(
    name="jax-tpu",
    backend="kernelmark_tpu.device:Jax",
    kernels=("kernelmark_tpu.xla", "kernelmark_tpu.tuned", "kernelmark_tpu.splash"),
    suites=("splash",),
    environment={"ENABLE_RUNTIME_UPTIME_TELEMETRY": "0"} | ({} if has_tpu() else OFF_TPU),
    # A TPU stays busy for a moment after its last process has gone. These are libtpu's words, and the kernel's.
    busy=("already in use", "libtpu multi-process lockfile", "Device or resource busy"),
)
