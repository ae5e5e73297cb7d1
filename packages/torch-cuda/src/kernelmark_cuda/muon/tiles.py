"""The shapes into which a product is cut, and the choice among them, which needs no trial run.

A triangle of power-of-two tiles just misses a whole number of waves: at n=2048, 136 tiles of 128×128 take an H100's
132 processors two waves. So a tile may have a fringe of 16 more columns, and 128 tiles of 128×144 take one.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernelmark_cuda.launch import Card

FRINGE = 16
_MOST_SUMS = 160  # that one thread can hold, beside all else, in its 255 registers
_HOPPER_SHARED_MEMORY = 232_448


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@dataclass(frozen=True)
class Tile:
    height: int
    width: int  # one or two heights, and perhaps a fringe
    depth: int  # of one step along the sum
    stages: int  # steps in flight
    warps: int

    @classmethod
    def parse(cls, shape: str, depth: int, stages: int, warps: int) -> Tile:
        """Read a shape such as `128x144`. Raises `ValueError` for a tile that the kernel can't take."""
        match = re.fullmatch(r"(32|64|128)x(\d+)", str(shape))
        height, width = map(int, match.groups()) if match else (0, -1)
        if width not in (height, height + FRINGE, 2 * height, 2 * height + FRINGE):
            raise ValueError(f"tile must be HxH or Hx2H, or {FRINGE} wider, with H 32, 64 or 128; not {shape!r}")
        if depth not in (16, 32, 64, 128, 256) or warps not in (1, 2, 4, 8, 16) or stages not in range(1, 17):
            raise ValueError("depth must be a power of two from 16 to 256, warps one up to 16, and stages 1 to 16")
        return cls(height, width, depth, stages, warps)

    @property
    def area(self) -> int:
        return self.height * self.width

    @property
    def body(self) -> int:
        """The width without the fringe."""
        return self.height * min(2, self.width // self.height)

    def shared_memory(self, card: Card, item_size: int) -> int:
        buffers = self.stages if has_hopper_tiles(card) else self.stages - 1  # elsewhere, one stage is in registers
        return buffers * (self.height + self.width) * self.depth * item_size

    def too_large(self, card: Card, item_size: int) -> str | None:
        if self.area > _MOST_SUMS * 32 * self.warps:
            return f"the sums of a {self.height}x{self.width} tile overflow the registers of {self.warps} warps"
        needed = self.shared_memory(card, item_size)
        if needed > card.shared_memory:
            return f"needs {needed // 1024} KiB of shared memory, and the card has {card.shared_memory // 1024}"
        return None


HOPPER = (
    Tile(64, 80, 128, 5, 4),
    Tile(64, 128, 128, 4, 4),
    Tile(128, 128, 64, 6, 8),
    Tile(128, 144, 64, 6, 8),
    Tile(128, 256, 64, 4, 8),
    Tile(128, 272, 64, 4, 8),
)
# These fit the 99 KiB of consumer cards too.
POINTERS = (Tile(64, 64, 64, 4, 4), Tile(128, 128, 64, 3, 8), Tile(128, 256, 32, 4, 8))
# For what can't be vectorised or use tensor cores: unaligned operands, and true float32.
SCALAR = (Tile(64, 64, 16, 3, 8),)


def has_hopper_tiles(card: Card) -> bool:
    return card.tma and card.shared_memory >= _HOPPER_SHARED_MEMORY


@lru_cache(maxsize=4096)
def count(tile: Tile, rows: int, cols: int, symmetric: bool) -> int:
    """The tiles of one matrix. In a symmetric one, each row of tiles starts on the diagonal."""
    return sum(ceil_div(cols - top * symmetric, tile.width) for top in range(0, rows, tile.height))


@lru_cache(maxsize=4096)
def choose(offered: tuple[Tile, ...], processors: int, size: tuple[int, int, int, int], symmetric: bool) -> Tile:
    """The tile that should finish a (batch, rows, cols, depth) product first."""
    batch, rows, cols, depth = size

    def clocks(tile: Tile) -> float:
        # In a clock, a processor does about 1,900 multiply-adds or fetches about 24 operand elements.
        step = max(tile.area / 1900, (tile.height + tile.width) / 24)
        if tile.width > tile.body:  # the fringe's narrow loads and products are less efficient
            step *= 1.03
        fill_and_store = 2000 + tile.area / 8
        return ceil_div(batch * count(tile, rows, cols, symmetric), processors) * (depth * step + fill_and_store)

    return min(offered, key=clocks)
