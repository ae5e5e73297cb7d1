"""One description for every attention mask, for kernels that step over hidden keys instead of testing each one.

Each query sees one unbroken *span* of keys. Under `block-sparse`, each head also sees a *stripe*: one block in every
`stride` before the span. Head h's stripe is the blocks J for which J + (h mod layouts) · shift + 1 divides by `stride`.
"""

from typing import NamedTuple

from kernelmark.workloads.attention import Attention

LONGEST = 2**29  # positions, and sums of a few, are 32-bit
UNBOUNDED = -1


class Pattern(NamedTuple):
    """A mask, as compile-time constants. The defaults describe the causal mask."""

    block: int = 1
    behind: int = UNBOUNDED  # blocks in the span, up to and including the query's own; or UNBOUNDED
    ahead: int = 0  # keys in the span after the query's own; or UNBOUNDED
    stride: int = 0  # 0 where there are no stripes
    layouts: int = 1
    shift: int = 0  # between one layout's stripe and the next's


def _reach(count: int, size: int = 1) -> int:
    """A reach past any real length is no bound at all, and would overflow 32-bit positions."""
    return count if count * size < LONGEST else UNBOUNDED


def pattern_of(case: Attention) -> Pattern:
    if case.mask == "full":
        return Pattern(ahead=UNBOUNDED)
    if case.mask == "window":
        return Pattern(behind=_reach(case.window), ahead=_reach(case.lookahead))
    if case.mask == "causal":
        return Pattern()

    hides_no_block = case.vert_stride == 1 or _reach(case.local_blocks, case.block_size) == UNBOUNDED
    if hides_no_block:
        return Pattern()
    layouts_repeat = case.layouts % case.vert_stride == 0
    layouts = case.vert_stride if layouts_repeat else case.layouts
    return Pattern(
        block=case.block_size,
        behind=case.local_blocks,
        stride=case.vert_stride,
        layouts=layouts,
        shift=max(1, case.vert_stride // layouts),
    )
