"""Kernelmark's JAX backend: XLA and Splash attention on a TPU slice, or on the CPU without one."""

from pathlib import Path

from kernelmark.backend import Ecosystem

GOOGLE = "0x1ae0"
TPU_CHIPS = ("0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076", "0x007c", "0x0083")


def has_tpu(bus: Path = Path("/sys/bus/pci/devices")) -> bool:
    """JAX's own test, made without importing it. Google's virtual disks and network cards share the vendor number."""
    return any(
        vendor.read_text().strip() == GOOGLE and vendor.with_name("device").read_text().strip() in TPU_CHIPS
        for vendor in bus.glob("*/vendor")
    )


# libtpu asks the cloud's metadata address for the slice's shape. Only a TPU host needs that, or has one to ask.
OFF_TPU = {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}

ECOSYSTEM = Ecosystem(
    name="jax-tpu",
    backend="kernelmark_tpu.device:Jax",
    kernels=("kernelmark_tpu.xla", "kernelmark_tpu.splash"),
    suites=("splash",),
    environment={"ENABLE_RUNTIME_UPTIME_TELEMETRY": "0"} | ({} if has_tpu() else OFF_TPU),
)
