"""Faults of memory that is stale, unwritten, out of bounds or another's."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from benchmarks.corpus.entries import Array, Function, fault
from benchmarks.corpus.sound import Chunked, Flash, Muon, product, require, wide
from kernelmark.workloads import Attention, DecayAttention, Gram, NewtonSchulz


@fault("https://github.com/amd/IRON/pull/198", Gram(rows=81, cols=64), localised=True)
def last_elements_unwritten(case: Gram) -> Function:
    """The output is stored in whole vectors of 32, so its last elements keep whatever the memory held."""

    def run(x: Array) -> Array:
        out = np.empty(case.output_shape, x.dtype)
        stored = out.size // 32 * 32
        out.ravel()[:stored] = product(x).ravel()[:stored]
        return out

    return run


@fault("https://github.com/flashinfer-ai/flashinfer/issues/4724", Gram(rows=80, cols=64), localised=False)
def old_output_times_zero(case: Gram) -> Function:
    """The epilogue adds zero times the output's old contents, so a NaN that was left there stays."""
    recycled = np.zeros(case.output_shape, case.dtype)  # a caching allocator hands back the same block

    def run(x: Array) -> Array:
        recycled[...] = product(x) + 0 * recycled
        return recycled

    return run


@fault("https://github.com/ggml-org/llama.cpp/pull/27450", Gram(rows=48, cols=126), localised=True)
def reads_past_the_input(case: Gram) -> Function:
    """One operand's last tile is read whole and multiplied by zeros, so a NaN just after the input spoils a column."""
    excess = -case.cols % 32

    def run(x: Array) -> Array:
        padded = np.pad(x, [(0, 0), (0, excess)])
        overrun = as_strided(x, padded.shape, x.strides)
        with np.errstate(all="ignore"):
            return (wide(padded) @ np.array(overrun, np.float32).T).astype(x.dtype)

    return run


def _unused_values_are_nan(q: Array, k: Array, v: Array) -> tuple[Array, ...]:
    v[1, :, 40:] = np.nan
    return q, k, v


@fault(
    "https://github.com/vllm-project/vllm/pull/47305",
    Attention(batch=2, heads=2, q_len=1, kv_len=128, kv_lens=(128, 40), head_dim=32),
    localised=True,
    conformance=True,
    shown_by=_unused_values_are_nan,
)
class ReadsUnusedCache(Flash):
    """The last tile is loaded past a sequence's length and given zero weight, so a NaN in the unused cache spreads."""

    def __init__(self, case: Attention) -> None:
        require(case, rotary="none")
        super().__init__(case)

    def load(self, cache: Array, length: int) -> Array:
        return super().load(cache, length + -length % self.tile)


@fault("https://github.com/pytorch/pytorch/pull/194664", NewtonSchulz(rows=64, cols=128), localised=False)
class NormalisesInputInPlace(Muon):
    """A cast that copies nothing is followed by a division in place, so the caller's matrix is changed."""

    def normalise(self, g: Array) -> Array:
        x = wide(g)
        x /= self.norm(x) + 1e-7
        return x


@fault(
    "https://github.com/kekzl/imp/pull/500",
    DecayAttention(batch=5, time=256, latent=16, embd=16, decay=0.9, dtype="bfloat16"),
    localised=True,
)
class SequencesShareState(Chunked):
    """Sequences take one of four states by their number modulo four, so the fifth starts where the first ended."""

    def first_states(self) -> Array:
        states = super().first_states()
        return [states[row % 4] for row in range(self.case.batch)]
