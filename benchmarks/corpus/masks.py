"""Faults in which keys a query sees."""

import numpy as np

from benchmarks.corpus.entries import Array, fault
from benchmarks.corpus.ranges import logits_near
from benchmarks.corpus.sound import Chunked, Flash, SplitKeys
from kernelmark.workloads import Attention, DecayAttention

MORE_QUERIES_THAN_KEYS = Attention(heads=2, q_len=24, kv_len=16, head_dim=32, mask="causal")


@fault(
    "https://github.com/huggingface/transformers/issues/39408",
    Attention(heads=2, q_len=1, kv_len=6000, head_dim=32, mask="window", window=4096, dtype="bfloat16"),
    localised=False,
)
class WindowOneKeyTooWide(Flash):
    """The window counts the keys before the query's own, so it holds one key too many."""

    tile = 512

    def visible(self, head: int, query: Array, key: Array, length: int) -> Array:
        behind = length - self.case.q_len + query - key
        return super().visible(head, query, key, length) | (behind == self.case.window)


@fault(
    "https://github.com/thu-ml/SageAttention/pull/372",
    Attention(heads=2, q_len=96, kv_len=128, head_dim=32, mask="causal", dtype="float16"),
    localised=False,
)
class CausalFromTopLeft(Flash):
    """The causal diagonal starts at the first key, though the queries come after some cached keys."""

    def visible(self, head: int, query: Array, key: Array, length: int) -> Array:
        return key <= query


@fault("https://github.com/iree-org/iree/pull/24178", MORE_QUERIES_THAN_KEYS, localised=True, conformance=True)
class EmptyRowsAreNan(Flash):
    """A query that sees no key divides zero by zero."""

    def normalise(self, out: Array, total: Array) -> Array:
        return out / total


@fault("https://github.com/ml-explore/mlx/issues/2395", MORE_QUERIES_THAN_KEYS, localised=True, conformance=True)
class EmptyRowsAverageValues(Flash):
    """Hidden logits become the lowest float, so a query that sees no key returns the mean of all the values."""

    def hide(self, logits: Array, seen: Array) -> Array:
        return np.where(seen, logits, np.finfo(np.float32).min)


@fault(
    "https://github.com/karpathy/minGPT/issues/75",
    Attention(heads=2, q_len=64, kv_len=64, head_dim=32, mask="causal"),
    localised=False,
    conformance=True,
    shown_by=logits_near(-15_000),
)
class MaskIsMinusTenThousand(Flash):
    """Hidden logits become −10,000, so they win once the visible ones are lower still."""

    def hide(self, logits: Array, seen: Array) -> Array:
        return np.where(seen, logits, np.float32(-10_000))

    def attend(self, q: Array, k: Array, v: Array, seen: Array) -> Array:
        return np.where(seen.any(1, keepdims=True), super().attend(q, k, v, seen), 0)


@fault(
    "https://github.com/torch-spyre/torch-spyre/pull/4522",
    Attention(heads=1, q_len=512, kv_len=512, head_dim=32, mask="causal", dtype="float16"),
    localised=False,
)
class ExpNeverReachesZero(Flash):
    """The exponential stops at a small floor, even for −∞, so every hidden key keeps a little weight."""

    def weights(self, logits: Array, shift: Array) -> Array:
        return np.maximum(super().weights(logits, shift), 2.0**-14)


@fault(
    "https://github.com/flashinfer-ai/flashinfer/issues/4051",
    Attention(heads=2, q_len=1, kv_len=512, head_dim=32, mask="window", window=128),
    localised=False,
)
class EmptyPartsMergeToNan(SplitKeys):
    """Merging two parts of the keys that are both wholly hidden subtracts −∞ from −∞."""

    def share(self, log_part: Array, log_total: Array) -> Array:
        return np.exp(log_part - log_total)


@fault(
    "https://github.com/fkodom/yet-another-retnet/issues/24",
    DecayAttention(time=96, latent=32, embd=16, decay=1.0),
    localised=False,
    conformance=True,
)
class FutureHiddenByInfiniteDistance(Chunked):
    """Later steps are hidden by raising the decay to an infinite power, which hides nothing when the decay is 1."""

    def weights(self, rate: Array, step: Array) -> Array:
        return rate ** np.where(step > step.T, step - step.T, np.inf)
