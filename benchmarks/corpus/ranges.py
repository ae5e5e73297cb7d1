"""Faults of values that overflow or underflow."""

import numpy as np

from benchmarks.corpus.entries import Array, Function, fault
from benchmarks.corpus.sound import Chunked, Flash, Muon, through, wide
from kernelmark.workloads import Attention, DecayAttention, NewtonSchulz

ORDINARY = Attention(heads=2, q_len=64, kv_len=128, head_dim=32)


def logits_near(centre: float) -> Function:
    """Move every logit by the same amount, at the default scale, through the last coordinate of q and k."""

    def shift(q: Array, k: Array, v: Array) -> tuple[Array, ...]:
        size = (abs(centre) * q.shape[-1] ** 0.5) ** 0.5
        q[..., -1], k[..., -1] = size, np.sign(centre) * size
        return q, k, v

    return shift


@fault("https://github.com/pytorch/executorch/pull/18407", ORDINARY, localised=False, shown_by=logits_near(150))
class NoMaximumSubtracted(Flash):
    """The softmax subtracts no maximum, so a logit above 88 overflows."""

    def next_peak(self, peak: Array, logits: Array) -> Array:
        return np.zeros_like(peak)


@fault(
    "https://github.com/FluxML/NNlib.jl/pull/43",
    ORDINARY,
    localised=False,
    conformance=True,
    shown_by=logits_near(-150),
)
class MaximumStartsAtZero(Flash):
    """The running maximum starts at zero, so every weight underflows when all the logits are below −104."""

    first_peak = 0.0


@fault(
    "https://github.com/flashinfer-ai/flashinfer/issues/4267",
    ORDINARY,
    localised=False,
    conformance=True,
    shown_by=logits_near(-60_000),
)
class InfinityIsFiftyThousand(Flash):
    """A finite −50,000 stands for −∞, so a row whose unscaled products are all lower comes out as zeros."""

    def __init__(self, case: Attention) -> None:
        super().__init__(case)
        self.first_peak = -50_000 * case.scale


@fault(
    "https://github.com/microsoft/onnxruntime/pull/24994",
    Attention(heads=2, q_len=64, kv_len=128, head_dim=128, dtype="float16"),
    localised=False,
    shown_by=logits_near(6000),
)
class ProductOverflowsBeforeScale(Flash):
    """Each q·k is stored in float16 before it is scaled, so it overflows where the logit itself would fit."""

    def logits(self, q: Array, k: Array) -> Array:
        return through(np.float16, q @ k.T) * self.case.scale


@fault(
    "https://github.com/ggml-org/llama.cpp/pull/13975",
    Attention(heads=1, q_len=4, kv_len=32_768, head_dim=16, dtype="float16"),
    localised=False,
    shown_by=lambda q, k, v: (q, k, v + 100),
)
class AccumulatorOverflows(Flash):
    """The weighted sum is held in float16 until it is normalised, so many keys with values of one sign overflow it."""

    tile = 4096

    def add_values(self, out: Array, weights: Array, v: Array) -> Array:
        return through(np.float16, super().add_values(out, weights, v))


@fault(
    "https://github.com/microsoft/onnxruntime/issues/29034",
    NewtonSchulz(rows=64, cols=1088, dtype="float16"),
    localised=True,
)
class SumOfSquaresOverflows(Muon):
    """The squared norm is held in float16, where it becomes infinite and the output zero."""

    def norm(self, x: Array) -> Array:
        return np.sqrt(through(np.float16, super().norm(x) ** 2))


@fault(
    "https://github.com/microsoft/dion/pull/24",
    NewtonSchulz(rows=32, cols=64, spectrum="zero"),
    localised=False,
    conformance=True,
)
class ZeroGradientIsNan(Muon):
    """Nothing is added to the norm, so a gradient of zeros divides zero by zero."""

    def normalise(self, g: Array) -> Array:
        return wide(g) / self.norm(wide(g))


STRONG_DECAY = DecayAttention(time=128, latent=32, embd=16, decay=0.2)


@fault("https://github.com/pytorch/executorch/pull/21417", STRONG_DECAY, localised=False, conformance=True)
class InverseDecayOverflows(Chunked):
    """The weight decay^(i−j) is factored as decay^i · decay^−j, and a strong decay overflows the second factor."""

    def weights(self, rate: Array, step: Array) -> Array:
        return np.tril(rate**step * rate**-step.T, -1)


@fault("https://github.com/sgl-project/sglang/issues/39971", STRONG_DECAY, localised=False)
class ClampedDecayForgetsNothing(Chunked):
    """Both factors of the decay are clamped to 2^±126, so late in a chunk old steps keep their full weight."""

    def weights(self, rate: Array, step: Array) -> Array:
        exponent = np.clip(step * np.log2(rate), -126, 126)
        return np.tril(np.exp2(exponent) * np.exp2(-exponent.T), -1)
