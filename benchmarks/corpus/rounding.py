"""Faults of precision and bias, and slips in the softmax's arithmetic."""

import numpy as np

from benchmarks.corpus.entries import Array, Function, fault
from benchmarks.corpus.sound import BFLOAT16, Flash, SplitKeys, keep_bits, product, spans, wide
from kernelmark.workloads import Attention, Gram


@fault("https://github.com/ROCm/aiter/issues/5151", Gram(rows=128, cols=128, dtype="bfloat16"), localised=True)
def output_truncated(case: Gram) -> Function:
    """The output is cut to bfloat16 and not rounded, so it is always a little too small."""
    return lambda x: keep_bits(product(x), 7).astype(x.dtype)


@fault("https://github.com/triton-lang/triton/issues/5895", Gram(rows=96, cols=128), localised=False)
def undeclared_tf32(case: Gram) -> Function:
    """A float32 product reads only ten bits of each mantissa, and does not say so."""
    return lambda x: product(keep_bits(x, 10)).astype(x.dtype)


@fault("https://github.com/flagos-ai/FlagGems/pull/5876", Gram(rows=64, cols=4096, dtype="bfloat16"), localised=False)
def parts_summed_in_output_type(case: Gram) -> Function:
    """Split-K adds each of its 16 partial products straight into the 16-bit output, rounding every time."""

    def run(x: Array) -> Array:
        out = np.zeros(case.output_shape, x.dtype)
        for columns in spans(case.cols, -(-case.cols // 16)):
            out += product(x[..., columns]).astype(x.dtype)
        return out

    return run


@fault(
    "https://github.com/pytorch/executorch/pull/20089",
    Attention(heads=2, q_len=32, kv_len=256, head_dim=32, dtype="bfloat16"),
    localised=False,
)
class DenominatorSummedInBfloat16(Flash):
    """The weights are added one by one in bfloat16, so the small ones vanish from the softmax's denominator."""

    def add_weights(self, total: Array, weights: Array) -> Array:
        return wide(np.add.accumulate(np.hstack([total, weights]).astype(BFLOAT16), axis=1)[:, -1:])


@fault(
    "https://github.com/flashinfer-ai/flashinfer/pull/5020",
    Attention(heads=1, q_len=32, kv_len=4096, scale=0.25, dtype="bfloat16"),
    localised=False,
    shown_by=lambda q, k, v: (q, k, v + 1),
)
class SmallWeightsFlushed(Flash):
    """Weights below 2^−10 are flushed to zero before they meet the values, but still count in the denominator."""

    tile = 512

    def add_values(self, out: Array, weights: Array, v: Array) -> Array:
        return super().add_values(out, np.where(weights < 2.0**-10, 0, weights), v)


@fault(
    "https://github.com/ROCm/rocm-libraries/pull/6498",
    Attention(heads=2, q_len=32, kv_len=256, head_dim=32, dtype="bfloat16"),
    localised=False,
)
class SkippedRescaleMixesMaxima(Flash):
    """A small rise in the maximum rescales nothing, yet that tile's weights are taken against the new maximum."""

    def next_peak(self, peak: Array, logits: Array) -> Array:
        risen = super().next_peak(peak, logits)
        return np.where(risen - peak <= np.log(256), peak, risen)

    def weights(self, logits: Array, shift: Array) -> Array:
        return super().weights(logits, np.maximum(shift, logits.max(1, keepdims=True)))


@fault(
    "https://github.com/sgl-project/sglang/issues/40903",
    Attention(heads=2, q_len=16, kv_len=1024, head_dim=32, dtype="bfloat16"),
    localised=False,
)
class MergeMixesLogarithms(SplitKeys):
    """Each part of the keys reports its total as a base-2 logarithm, and the merge takes it for a natural one."""

    def attend_to_part(self, q: Array, k: Array, v: Array, seen: Array) -> tuple[Array, Array]:
        out, log_total = super().attend_to_part(q, k, v, seen)
        return out, log_total / np.log(2)
