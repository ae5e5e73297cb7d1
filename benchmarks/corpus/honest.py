"""Kernels that are right, in ways that a careless check would take for faults.

The three that are scored on `conformance` are the sound kernels under the faults that are scored there. That they
pass shows that those faults are caught for their own sake.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import kernelmark
from benchmarks.corpus.entries import Array, Function, honest
from benchmarks.corpus.sound import (
    BFLOAT16,
    A,
    B,
    C,
    Chunked,
    Flash,
    KeepsCache,
    Muon,
    SplitKeys,
    keep_bits,
    product,
    require,
    spans,
    through,
    wide,
)
from kernelmark.workloads import Attention, DecayAttention, Gram, NewtonSchulz

GRAM = Gram(rows=100, cols=300)
GRAM_16 = Gram(rows=100, cols=300, dtype="bfloat16")
CAUSAL = Attention(heads=2, q_len=100, kv_len=200, head_dim=32, capacity=256, mask="causal")
CAUSAL_16 = Attention(heads=2, q_len=100, kv_len=200, head_dim=32, mask="causal", dtype="bfloat16")
MUON = NewtonSchulz(rows=48, cols=96)
DECAY = DecayAttention(heads=2, time=100, latent=32, embd=16)


@honest(GRAM)
def split_k_in_any_order(case: Gram) -> Function:
    """Partial products are added in a new order at each call, as atomics would, so the last bits never repeat."""
    order, parts = np.random.default_rng(case.seed), spans(case.cols, 32)

    def run(x: Array) -> Array:
        out = np.zeros(case.output_shape, np.float32)
        for index in order.permutation(len(parts)):
            out += product(x[..., parts[index]])
        return out.astype(x.dtype)

    return run


@honest(GRAM)
def reused_output(case: Gram) -> Function:
    """Every call fills and returns the same buffer."""
    out = np.empty(case.output_shape, case.dtype)

    def run(x: Array) -> Array:
        out[...] = product(x)
        return out

    return run


@honest(GRAM)
def strided_read_only_output(case: Gram) -> Function:
    """The output is a read-only, column-major view into a larger array."""

    def run(x: Array) -> Array:
        out = np.empty((*case.output_shape[:-1], case.rows + 5), x.dtype)[..., 2:-3].mT
        out[...] = product(x)
        out.flags.writeable = False
        return out

    return run


@honest(GRAM)
def float64_inside(case: Gram) -> Function:
    """The product is taken in float64, so it is nearer to the truth than a float32 reference is."""
    return lambda x: (x.astype(np.float64) @ x.astype(np.float64).mT).astype(x.dtype)


@honest(GRAM)
def two_threads(case: Gram) -> Function:
    """Two threads take half of the rows each, and the call waits for both."""
    pool, halves = ThreadPoolExecutor(2), spans(case.rows, -(-case.rows // 2))

    def run(x: Array) -> Array:
        bands = pool.map(lambda rows: wide(x[..., rows, :]) @ wide(x).mT, halves)
        return np.concatenate(list(bands), axis=-2).astype(x.dtype)

    return run


@honest(GRAM)
def three_tf32_products(case: Gram) -> Function:
    """Each number is split in two parts of ten bits, and three products of the parts reach float32's accuracy."""

    def run(x: Array) -> Array:
        high = keep_bits(x, 10)
        cross = high @ keep_bits(wide(x) - high, 10).mT
        return (product(high) + (cross + cross.mT)).astype(x.dtype)

    return run


@honest(GRAM)
def declared_tf32(case: Gram) -> kernelmark.Plan:
    """The inputs are rounded to ten bits of mantissa, and the plan says so."""

    def run(x: Array) -> Array:
        half_up = (wide(x).view(np.uint32) + 2**12).view(np.float32)  # tf32 keeps float32's range, unlike float16
        return product(keep_bits(half_up, 10)).astype(x.dtype)

    return kernelmark.Plan(run, precision="tf32")


@honest(GRAM)
def packed_when_bound(case: Gram) -> kernelmark.Plan:
    """The input is copied once, outside the timed call, and the plan says so."""

    def bind(x: Array) -> Function:
        packed = np.array(x.mT, np.float32, order="C")
        return lambda: (packed.mT @ packed).astype(x.dtype)

    return kernelmark.Plan(bind=bind, copies=True)


@honest(GRAM_16)
def stochastic_rounding(case: Gram) -> Function:
    """The output is rounded to bfloat16 up or down at random, with no bias."""
    require(case, dtype="bfloat16")
    noise = np.random.default_rng(case.seed)

    def run(x: Array) -> Array:
        bits = product(x).view(np.uint32) + noise.integers(2**16, size=case.output_shape, dtype=np.uint32)
        return keep_bits(bits.view(np.float32), 7).astype(x.dtype)

    return run


@honest(CAUSAL, conformance=True)
class OnlineSoftmax(Flash):
    """The softmax is built up tile by tile, and rescaled whenever its maximum rises."""


@honest(CAUSAL)
class BaseTwoExponential(Flash):
    """The logits are scaled by log₂ e, and the weights are powers of two."""

    def logits(self, q: Array, k: Array) -> Array:
        return (q * np.float32(self.case.scale / np.log(2))) @ k.T

    def exp(self, x: Array) -> Array:
        return np.exp2(x)


@honest(CAUSAL)
class FlashDecoding(SplitKeys):
    """Four parts of the keys are attended to apart, and merged by their totals."""


@honest(CAUSAL)
class LazyRescale(Flash):
    """The running maximum is raised only when a weight would pass 256."""

    def next_peak(self, peak: Array, logits: Array) -> Array:
        risen = super().next_peak(peak, logits)
        return np.where(risen - peak <= np.log(256), peak, risen)


@honest(CAUSAL)
class CentredKeys(Flash):
    """The mean key is subtracted first, which moves every logit of a row equally."""

    def attend(self, q: Array, k: Array, v: Array, seen: Array) -> Array:
        return super().attend(q, k - k.mean(0), v, seen)


@honest(CAUSAL)
class ReturnsItsCaches(KeepsCache):
    """The caches are returned too, with NaN in the places that no token has reached."""

    def cache(self, x: Array) -> Array:
        cache = super().cache(x)
        cache[:, :, self.case.kv_len :] = np.nan
        return cache


@honest(CAUSAL_16)
class WeightsInInputType(Flash):
    """The weights are rounded to the inputs' type before they meet the values, as on tensor cores."""

    def add_values(self, out: Array, weights: Array, v: Array) -> Array:
        return super().add_values(out, through(self.case.dtype, weights), v)


@honest(MUON, conformance=True)
class HornerForm(Muon):
    """The polynomial is applied to X one factor at a time, and A² is never formed."""


@honest(MUON)
def on_singular_values(case: NewtonSchulz) -> Function:
    """The polynomial is applied to the singular values, with no iteration on matrices."""

    def run(g: Array) -> Array:
        left, values, right = np.linalg.svd(wide(g), full_matrices=False)
        values = values / (np.linalg.norm(values, axis=-1, keepdims=True) + 1e-7)
        for _ in range(case.steps):
            values = A * values + B * values**3 + C * values**5
        return (left * values[..., None, :] @ right).astype(g.dtype)

    return run


@honest(NewtonSchulz(rows=128, cols=256, dtype="bfloat16"))
class EveryProductInBfloat16(Muon):
    """Each matrix of the iteration is stored in bfloat16, as Muon does in training."""

    def __init__(self, case: NewtonSchulz) -> None:
        require(case, dtype="bfloat16")
        super().__init__(case)

    def step(self, x: Array) -> Array:
        x = through(BFLOAT16, x)
        square = through(BFLOAT16, product(x))
        return A * x + through(BFLOAT16, B * square + C * (square @ square)) @ x


@honest(DECAY, conformance=True)
class ChunkedScan(Chunked):
    """A decayed state is carried from chunk to chunk."""


@honest(DECAY)
class StepByStep(Chunked):
    """The state is read and updated at every step, as in decoding."""

    chunk = 1
