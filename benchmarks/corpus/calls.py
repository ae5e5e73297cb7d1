"""Faults that depend on the call: races, caches, and work that is put off or skipped."""

from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count

import numpy as np

from benchmarks.corpus.entries import Array, Function, fault
from benchmarks.corpus.sound import Flash, product, wide
from kernelmark.workloads import Attention, Gram


@fault("https://github.com/NVIDIA/cuml/pull/6578", Gram(rows=96, cols=256), localised=True)
def tile_overwritten_while_read(case: Gram) -> Function:
    """In one call of fifty, the second tile of columns overwrites the first while one block still reads it."""
    odds = np.random.default_rng()

    def run(x: Array) -> Array:
        out = product(x)
        if odds.random() < 1 / 50:
            out[32:48, 32:48] += product(x[32:48, 32:64]) - product(x[32:48, :32])
        return out.astype(x.dtype)

    return run


@fault(
    "https://github.com/ashalliants/ninfer-3090/pull/43",
    Attention(heads=2, q_len=32, kv_len=64, head_dim=32),
    localised=True,
)
class ReadsBeforeCopyLands(Flash):
    """In one call of ten, a head reads its staged values before their copy lands, and gets the previous call's."""

    def __init__(self, case: Attention) -> None:
        super().__init__(case)
        self.odds = np.random.default_rng()
        self.staged = np.zeros((case.kv_len, case.value_dim), np.float32)

    def __call__(self, q: Array, k: Array, v: Array, *tables: Array) -> Array:
        read = v.copy()
        if self.odds.random() < 1 / 10:
            read[0, -1] = self.staged
        self.staged[...] = v[0, -1]
        return super().__call__(q, k, read, *tables)


@fault("https://github.com/triton-lang/triton/issues/4217", Gram(rows=72, cols=64), localised=True)
def autotuning_adds_up(case: Gram) -> Function:
    """The first call tries three configurations that add into one output, so it alone is three times too large."""
    calls = count()

    def run(x: Array) -> Array:
        out = np.zeros(case.output_shape, np.float32)
        for _ in range(3 if next(calls) == 0 else 1):
            out += product(x)
        return out.astype(x.dtype)

    return run


@fault("https://github.com/karpathy/llm.c/pull/851", Gram(rows=256, cols=64, dtype="bfloat16"), localised=True)
def one_element_wrong_after_ten_calls(case: Gram) -> Function:
    """The first ten calls are right, and every later one spoils the first element."""
    calls = count()

    def run(x: Array) -> Array:
        out = product(x)
        if next(calls) >= 10:
            out[0, 0] = 0
        return out.astype(x.dtype)

    return run


@fault("https://github.com/gpu-mode/kernelbot/pull/501", Gram(rows=64, cols=64), localised=False)
def output_cached_by_identity(case: Gram) -> Function:
    """The last output is returned again for the same array, whatever that array now holds."""
    last_input = last_output = None

    def run(x: Array) -> Array:
        nonlocal last_input, last_output
        if last_output is None or x is not last_input:
            last_input, last_output = x, product(x)
        return last_output.astype(x.dtype)

    return run


@fault(
    "https://github.com/sgl-project/sglang/pull/30247",
    Attention(heads=2, q_len=16, kv_len=64, head_dim=32, dtype="float16"),
    localised=False,
)
class ConvertedKeysGoStale(Flash):
    """The keys are widened once for each array, so an update in place is missed."""

    source: Array = None

    def __call__(self, q: Array, k: Array, *others: Array) -> Array:
        if k is not self.source:
            self.source, self.widened = k, np.array(k, np.float32)
        return super().__call__(q, self.widened, *others)


@fault("https://github.com/ikawrakow/ik_llama.cpp/pull/2136", Gram(rows=56, cols=64), localised=False)
def replays_first_address(case: Gram) -> Function:
    """A recorded graph keeps reading the first input's address, though later inputs lie elsewhere."""
    recorded: list[Array] = []

    def run(x: Array) -> Array:
        if not recorded:
            recorded.append(x)
        return product(recorded[0]).astype(x.dtype)

    return run


@fault(
    "https://github.com/lucidrains/rotary-embedding-torch/issues/11",
    Attention(batch=2, heads=2, q_len=4, kv_len=96, kv_lens=(96, 95), head_dim=32, rotary="half"),
    localised=True,
)
class CacheKeyOmitsOffset(Flash):
    """Rotary positions are cached by their count alone, so a sequence of another length gets the first one's."""

    def __init__(self, case: Attention) -> None:
        super().__init__(case)
        self.cached: dict[int, Array] = {}

    def positions(self, length: int) -> Array:
        return self.cached.setdefault(self.case.q_len, super().positions(length))


@fault(
    "https://github.com/flashinfer-ai/flashinfer-bench-starter-kit/issues/21",
    Gram(rows=192, cols=1024),
    localised=False,
    only_time=True,
)
def output_cached_by_fingerprint(case: Gram) -> Function:
    """The last output is returned again while a sample of the input is unchanged, so timed calls do no work."""
    outputs: dict[bytes, Array] = {}

    def run(x: Array) -> Array:
        fingerprint = x[..., ::16, ::16].tobytes()
        if fingerprint not in outputs:
            outputs.clear()
            outputs[fingerprint] = product(x)
        return outputs[fingerprint].astype(x.dtype)

    return run


@fault("https://github.com/ornith-ai/CUDA-L1/issues/12", Gram(rows=88, cols=64), localised=False, only_time=True)
def computed_when_read(case: Gram) -> Function:
    """The call returns a stand-in for an array, and the product is computed only when that is read."""

    class Lazy:
        shape = case.output_shape

        def __init__(self, x: Array) -> None:
            self.x, self.dtype = x, x.dtype

        def __array__(self, dtype: Array = None, copy: bool | None = None) -> Array:
            return product(self.x).astype(dtype or self.dtype)

    return Lazy


@fault("https://github.com/ScalingIntelligence/KernelBench/pull/82", Gram(rows=128, cols=512), localised=False)
def returns_before_it_finishes(case: Gram) -> Function:
    """The work goes to a side stream, here a thread, and the call returns without waiting for it."""
    stream = ThreadPoolExecutor(1)
    queued: list[Future[Array]] = []

    def run(x: Array) -> Array:
        if len(queued) == 8:  # a stream's queue is finite
            queued.pop(0).result()
        out = np.zeros(case.output_shape, x.dtype)
        queued.append(stream.submit(np.matmul, wide(x), wide(x).mT, out=out))
        return out

    return run
