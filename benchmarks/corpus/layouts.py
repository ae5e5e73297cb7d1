"""Faults in strides, heads, positions and the shapes of caches."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from benchmarks.corpus.entries import Array, Function, fault
from benchmarks.corpus.sound import Flash, KeepsCache, Muon, product
from kernelmark.workloads import Attention, Gram, NewtonSchulz

GROUPED = Attention(heads=8, kv_heads=4, q_len=16, kv_len=64, head_dim=32)


@fault(
    "https://github.com/pytorch/pytorch/issues/163597",
    Attention(heads=4, q_len=8, kv_len=64, layout="transposed"),
    localised=False,
)
class QueryStridesIgnored(Flash):
    """The queries are read in the order in which they lie in memory, as if they were contiguous."""

    def __call__(self, q: Array, *others: Array) -> Array:
        return super().__call__(q.ravel(order="K").reshape(q.shape), *others)


@fault(
    "https://github.com/NVIDIA/numba-cuda-mlir/issues/112", Gram(rows=64, cols=512, layout="sliced"), localised=False
)
def slice_offset_dropped(case: Gram) -> Function:
    """A slice is read with the right strides, but from the start of the array that it was cut from."""
    offset = 1 if case.layout == "sliced" else 0

    def run(x: Array) -> Array:
        _, from_start = as_strided(x, (2, *x.shape), (-offset * x.itemsize, *x.strides))
        with np.errstate(all="ignore"):
            return product(from_start).astype(x.dtype)

    return run


@fault("https://github.com/PSAL-POSTECH/ONNXim/issues/33", GROUPED, localised=False)
class WrongKeyHead(Flash):
    """A query head finds its key head by dividing by the number of key heads, and not by the size of a group."""

    def key_head(self, head: int) -> int:
        return head // self.case.kv_heads


@fault("https://github.com/HazyResearch/HipKittens/pull/22", GROUPED, localised=True)
class HeadOrderCollides(Flash):
    """The heads are reordered as if the groups made a square, so some run twice and the last ones never."""

    def heads(self) -> Sequence[int]:
        group = self.case.group
        return [program % group * group + program // group for program in range(self.case.heads)]


@fault(
    "https://github.com/intel/ipex-llm/pull/12619",
    Attention(heads=2, q_len=32, kv_len=128, head_dim=120, dtype="bfloat16"),
    localised=False,
)
class ScaleFromPaddedWidth(Flash):
    """The scale comes from the head's width after padding to a multiple of 64."""

    def logits(self, q: Array, k: Array) -> Array:
        padded = self.case.head_dim + -self.case.head_dim % 64
        return q @ k.T * padded**-0.5


@fault(
    "https://github.com/keras-team/keras-hub/pull/1544",
    Attention(heads=2, q_len=1, kv_len=96, head_dim=32, rotary="half"),
    localised=False,
)
class RotaryIgnoresCachedLength(Flash):
    """New tokens are rotated as if they stood at the start of the sequence."""

    def positions(self, length: int) -> Array:
        return np.arange(self.case.q_len)


@fault(
    "https://github.com/kvcache-ai/sglang/pull/66",
    Attention(heads=2, q_len=1, kv_len=4096, head_dim=32, rotary="interleaved", dtype="bfloat16"),
    localised=False,
)
class NewKeyLeftUnrotated(Flash):
    """The query is rotated, but attention reads the newest key as it was before its rotation."""

    tile = 512

    def rotate(self, q: Array, k: Array, tables: Sequence[Array]) -> tuple[Array, Array]:
        return super().rotate(q, k, tables)[0], k


@fault(
    "https://github.com/tenstorrent/tt-metal/issues/54742",
    Attention(heads=2, q_len=32, kv_len=32, head_dim=32, capacity=48, mask="causal"),
    localised=True,
)
class CacheWrittenWithInputStride(KeepsCache):
    """The output is right, but the caches are filled without a gap between heads, so later heads are misplaced."""

    def cache(self, x: Array) -> Array:
        cache = np.zeros_like(super().cache(x))
        cache.reshape(len(x), -1)[:, : x[0].size] = x.reshape(len(x), -1)
        return cache


@fault(
    "https://github.com/marin-community/marin/issues/8621",
    NewtonSchulz(batch=2, rows=64, cols=128, dtype="bfloat16"),
    localised=False,
)
class NormOverWholeStack(Muon):
    """One norm is taken over the whole stack, where each matrix needs its own."""

    def norm(self, x: Array) -> Array:
        return np.linalg.norm(x)
