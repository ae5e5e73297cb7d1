"""One description for every mask.

Each query sees one unbroken *span* of keys. Under `block-sparse`, each head also sees a *stripe*: one block in every
`stride` before the span.
"""

from typing import NamedTuple

from kernelmark.errors import Unsupported
from kernelmark.workloads import Attention
from kernelmark_cuda.attend.sizes import cdiv

LONGEST = 2**29  # positions, and sums of a few, are 32-bit
UNBOUNDED = -1


class Pattern(NamedTuple):
    """A mask, as compile-time constants."""

    block: int = 1
    behind: int = UNBOUNDED  # blocks in the span, up to and including the query's own; or UNBOUNDED
    ahead: int = 0  # keys in the span after the query's own; or UNBOUNDED
    stride: int = 0  # 0 where there are no stripes
    layouts: int = 1
    shift: int = 0  # between one layout's stripe and the next's


def pattern(case: Attention) -> Pattern:
    # A reach past any real length is no bound at all, and would overflow 32-bit positions.
    def reach(count: int, size: int = 1) -> int:
        return count if count * size < LONGEST else UNBOUNDED

    if case.mask == "full":
        return Pattern(ahead=UNBOUNDED)
    if case.mask == "window":
        return Pattern(behind=reach(case.window), ahead=reach(case.lookahead))
    if case.mask == "causal" or case.vert_stride == 1 or reach(case.local_blocks, case.block_size) < 0:
        return Pattern()
    if reach(case.vert_stride, case.block_size) < 0:
        raise Unsupported("vert_stride · block_size must be below 2²⁹")
    layouts = case.vert_stride if case.layouts % case.vert_stride == 0 else case.layouts  # the rest are repeats
    return Pattern(
        case.block_size, case.local_blocks, 0, case.vert_stride, layouts, max(1, case.vert_stride // layouts)
    )


def most_steps(mask: Pattern, kv_len: int, block_q: int, block_kv: int, stripes: int) -> int:
    """About how many tiles the longest walk has."""
    keys = kv_len
    if mask.behind >= 0 and mask.ahead >= 0:
        keys = min(kv_len, mask.behind * mask.block + mask.ahead + block_q - 1)
    blocks = (kv_len - keys) // mask.block * stripes // mask.stride if mask.stride else 0
    return cdiv(keys, block_kv) + blocks * cdiv(mask.block, block_kv)
