"""Whether this machine has a TPU. The noxfile runs this file too, so it may import only the standard library."""

from pathlib import Path

GOOGLE = "0x1ae0"
TPU_CHIPS = ("0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076", "0x007c", "0x0083")


def has_tpu(bus: Path = Path("/sys/bus/pci/devices")) -> bool:
    """JAX's own test, made without importing it. Google's virtual disks and network cards share the vendor number."""
    return any(
        vendor.read_text().strip() == GOOGLE and vendor.with_name("device").read_text().strip() in TPU_CHIPS
        for vendor in bus.glob("*/vendor")
    )
