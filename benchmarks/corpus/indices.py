"""Faults of indices that are held in too narrow a type."""

import numpy as np

from benchmarks.corpus.entries import Array, Function, fault
from benchmarks.corpus.sound import BFLOAT16, Flash, product, through
from kernelmark.workloads import Attention, Gram


@fault(
    "https://github.com/ml-explore/mlx/issues/3360",
    Attention(heads=1, q_len=8, kv_len=32_776, head_dim=16, mask="causal", dtype="bfloat16"),
    localised=False,
)
class MaskIndexIsShort(Flash):
    """The mask holds a key's position in 16 bits, so keys past 32,767 seem to come first and are never hidden."""

    tile = 4096

    def visible(self, head: int, query: Array, key: Array, length: int) -> Array:
        return super().visible(head, query, key.astype(np.int16).astype(np.int64), length)


@fault(
    "https://github.com/pytorch/pytorch/issues/162588",
    Attention(heads=1, q_len=65_540, kv_len=8, head_dim=8, dtype="bfloat16"),
    localised=True,
)
class QueryIndexWraps(Flash):
    """A query's index is held in 16 unsigned bits, so the rows from 65,536 on repeat the first ones."""

    def attend(self, q: Array, k: Array, v: Array, seen: Array) -> Array:
        return super().attend(q[np.arange(len(q)).astype(np.uint16)], k, v, seen)


@fault("https://github.com/thu-ml/SageAttention/issues/386", Gram(rows=130, cols=256), localised=True)
def offset_overflows(case: Gram) -> Function:
    """The product of a row's index and its stride overflows, so the last rows are read from the wrong place.

    The real offset had 32 bits. This one has 16, so that the case can be small.
    """
    starts = (np.arange(case.rows) * case.cols).astype(np.int16)
    offsets = starts[:, None] + np.arange(case.cols)
    return lambda x: product(x.ravel()[offsets]).astype(x.dtype)


@fault(
    "https://github.com/oarriaga/paz/pull/415",
    Attention(
        heads=1, q_len=264, kv_len=264, capacity=272, head_dim=32, mask="causal", rotary="half", dtype="bfloat16"
    ),
    localised=True,
)
class PositionsInBfloat16(Flash):
    """Rotary positions are held in bfloat16, which has no odd numbers above 256."""

    def positions(self, length: int) -> Array:
        return through(BFLOAT16, super().positions(length)).astype(int)
