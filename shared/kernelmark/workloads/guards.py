"""Inputs lie between guard bytes, so that a kernel that reads or writes outside an input shows it.

Every guard byte is 0xFF. That is NaN in the usual float formats, so even a stray value times zero spoils the output.
"""

from math import prod
from typing import Any

from kernelmark.backend import Array

_GUARD_BYTES = 4096  # a whole page, so that an input is aligned as any other allocation is
_GUARD = 0xFF


def _bytes_before(device: Any) -> int:
    """On MPS, torch copies a tensor that starts inside its storage before many operations, which would slow them."""
    return 0 if getattr(device, "type", None) == "mps" else _GUARD_BYTES


def guarded(xp: Any, shape: tuple[int, ...], dtype: Any, device: Any) -> Array:
    """A contiguous array of NumPy's or torch's. Whatever part of it is never written holds guard bytes too."""
    start = _bytes_before(device)
    stop = start + prod(shape) * dtype.itemsize
    block = xp.full((stop + _GUARD_BYTES,), _GUARD, dtype=xp.uint8, device=device)
    return block[start:stop].view(dtype).reshape(shape)


def intact(block: Array) -> bool:
    """`block` is all the bytes that were allocated for a guarded array."""
    before, after = block[: _bytes_before(block.device)], block[-_GUARD_BYTES:]
    return bool((before == _GUARD).all() and (after == _GUARD).all())
