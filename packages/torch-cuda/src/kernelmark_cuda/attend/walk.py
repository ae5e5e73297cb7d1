"""Which key tiles a tile of queries visits, in closed form: there is no mask or index table to build or read.

A *walk* takes the tiles of the stripes first, and then those of the span. `MASK` is a `Pattern`.
"""

import triton
import triton.language as tl

from kernelmark.workloads import mask_pattern

UNBOUNDED = tl.constexpr(mask_pattern.UNBOUNDED)


@triton.jit
def span(position: tl.tensor, length: tl.tensor, MASK: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The first key of a position's span, and the key after its last."""
    start = position * 0
    stop = start + length
    if MASK.behind != UNBOUNDED:
        start = tl.maximum((position // MASK.block - MASK.behind + 1) * MASK.block, 0)
    if MASK.ahead != UNBOUNDED:
        stop = tl.maximum(tl.minimum(position + 1 + MASK.ahead, length), 0)
    return start, stop


@triton.jit
def first_block(head: tl.tensor, MASK: tl.constexpr) -> tl.tensor:
    """The first block of a head's stripe."""
    return MASK.stride - 1 - head % MASK.layouts * MASK.shift % MASK.stride


@triton.jit
def striped_steps(
    head: tl.tensor, before: tl.tensor, MASK: tl.constexpr, STRIPES: tl.constexpr, BLOCK_KV: tl.constexpr
) -> tl.tensor:
    """The tiles before a span, in the stripes of `STRIPES` heads from `head` on.

    Several stripes are walked in whole rounds, so the last few tiles may be empty.
    """
    blocks = before // MASK.block
    if STRIPES == 1:
        blocks -= first_block(head, MASK)
    return (blocks + MASK.stride - 1) // MASK.stride * STRIPES * ((MASK.block + BLOCK_KV - 1) // BLOCK_KV)


@triton.jit
def striped_tile(
    step: tl.tensor,
    head: tl.tensor,
    before: tl.tensor,
    MASK: tl.constexpr,
    STRIPES: tl.constexpr,
    BLOCK_KV: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """One of those tiles: its first key, the key at which its block ends, and the head whose stripe it is in."""
    TILES: tl.constexpr = (MASK.block + BLOCK_KV - 1) // BLOCK_KV
    owner = head + step // TILES % STRIPES
    block = step // TILES // STRIPES * MASK.stride + first_block(owner, MASK)
    return block * MASK.block + step % TILES * BLOCK_KV, tl.minimum((block + 1) * MASK.block, before), owner


@triton.jit
def visible(
    heads: tl.tensor,
    positions: tl.tensor,
    length: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    MASK: tl.constexpr,
    BLOCK_KV: tl.constexpr,
) -> tl.tensor:
    """Which keys of the tile at `start`, and before `end`, each row sees. `heads` and `positions` are columns."""
    first, stop = span(positions, length, MASK)
    columns = tl.arange(0, BLOCK_KV)[None, :]
    seen = columns < tl.minimum(stop, end) - start
    if MASK.stride:
        keys = start if MASK.block % BLOCK_KV == 0 else start + columns  # one test serves a tile within one block
        first = tl.where(keys // MASK.block % MASK.stride == first_block(heads, MASK), 0, first)
    if MASK.behind != UNBOUNDED:
        seen &= columns >= first - start
    return seen
