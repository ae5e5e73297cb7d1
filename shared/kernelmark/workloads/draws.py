"""A draw is one set of input values for a case.

Ordinary draws are numbered: all kernels share draw 0, and each later one is new to a process. Random values of unit
scale hide many faults, so a case also names draws that are built to expose them.
"""

from dataclasses import dataclass
from zlib import crc32


@dataclass(frozen=True)
class ExposingDraw:
    """Every kernel must pass it at the case's own shape, unless the kernel has declared that it can't."""

    name: str  # a `wrong` row's message quotes it
    extreme: bool = False  # a kernel that declares `bounded` is spared it
    beyond_float16: bool = False  # so is one that declares the precision float16
    calls: int = 1  # in a row, with no reset between them; the last is judged

    def applies(self, *, bounded: bool, precision: str | None) -> bool:
        """Whether a kernel that has made these declarations must pass it."""
        if self.extreme and bounded:
            return False
        return not (self.beyond_float16 and precision == "float16")


Draw = int | ExposingDraw


def draw_number(draw: Draw) -> int:
    """What seeds a draw's values. No two draws share it."""
    return draw if isinstance(draw, int) else 2**32 + crc32(draw.name.encode())
