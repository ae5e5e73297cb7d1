"""Right kernels, written in small steps. A fault replaces one step, so that nothing else about it is wrong."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

import kernelmark
from benchmarks.corpus.entries import Array
from kernelmark.workloads import Attention, Case, DecayAttention, NewtonSchulz

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
A, B, C = 3.4445, -4.7750, 2.0315


def require(case: Case, **params: object) -> None:
    """Decline the cases that a kernel was not written for."""
    for name, value in params.items():
        if case.params[name] != value:
            raise kernelmark.Unsupported(f"it needs {name}={value}")


def wide(x: Array) -> Array:
    return np.asarray(x, np.float32)


def through(dtype: Array, x: Array) -> Array:
    """What is left of x once it has been stored in a narrower type."""
    return wide(x.astype(dtype))


def keep_bits(x: Array, bits: int) -> Array:
    """Cut each float32 down to its leading bits of mantissa, without rounding."""
    return (wide(x).view(np.uint32) >> (23 - bits) << (23 - bits)).view(np.float32)


def spans(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def product(x: Array) -> Array:
    """x xᵀ, in float32."""
    x = wide(x)
    return x @ x.mT


class Flash:
    """Attention by an online softmax, one head and one tile of keys at a time."""

    tile = 64
    first_peak = -np.inf

    def __init__(self, case: Attention) -> None:
        self.case = case

    def __call__(self, q: Array, k: Array, v: Array, *tables: Array) -> Array:
        out = np.zeros(self.case.output_shape, np.float32)
        with np.errstate(all="ignore"):
            for row, length in enumerate(self.case.lengths):
                for head in self.heads():
                    source = self.key_head(head)
                    queries = wide(q[row, head])
                    keys, values = self.load(k[row, source], length), self.load(v[row, source], length)
                    if tables:
                        queries, keys = self.rotate(queries, keys, tables)
                    seen = self.mask(head, len(keys), length)
                    out[row, head] = self.attend(queries, keys, values, seen)
            return out.astype(q.dtype)

    def heads(self) -> Sequence[int]:
        return range(self.case.heads)

    def key_head(self, head: int) -> int:
        return head // self.case.group

    def load(self, cache: Array, length: int) -> Array:
        return wide(cache[:length])

    def positions(self, length: int) -> Array:
        """Where the queries and the newest keys stand, for the rotary tables."""
        return np.arange(length - self.case.q_len, length)

    def rotate(self, q: Array, k: Array, tables: Sequence[Array]) -> tuple[Array, Array]:
        cos, sin = (wide(table)[self.positions(len(k))] for table in tables)
        half = self.case.head_dim // 2
        first, second = np.s_[:half, half:] if self.case.rotary == "half" else np.s_[0::2, 1::2]

        def turn(x: Array) -> Array:
            turned = np.empty_like(x)
            turned[:, first] = x[:, first] * cos - x[:, second] * sin
            turned[:, second] = x[:, first] * sin + x[:, second] * cos
            return turned

        return turn(q), np.concatenate([k[: -len(q)], turn(k[-len(q) :])])

    def mask(self, head: int, loaded: int, length: int) -> Array:
        seen = self.visible(head, np.arange(self.case.q_len)[:, None], np.arange(loaded), length)
        return np.broadcast_to(seen, (self.case.q_len, loaded))

    def visible(self, head: int, query: Array, key: Array, length: int) -> Array:
        return self.case.visible(head, query, key, length)

    def attend(self, q: Array, k: Array, v: Array, seen: Array) -> Array:
        return self.attend_to_part(q, k, v, seen)[0]

    def attend_to_part(self, q: Array, k: Array, v: Array, seen: Array) -> tuple[Array, Array]:
        """The output over some keys, and the logarithm of the sum of their weights."""
        peak = np.full((len(q), 1), self.first_peak, np.float32)
        total = np.zeros((len(q), 1), np.float32)
        out = np.zeros((len(q), v.shape[1]), np.float32)
        for keys in spans(len(k), self.tile):
            logits = self.hide(self.logits(q, k[keys]), seen[:, keys])
            new_peak = self.next_peak(peak, logits)
            shift = np.where(new_peak == -np.inf, 0, new_peak)
            weights, rescale = self.weights(logits, shift), self.exp(peak - shift)
            total = self.add_weights(total * rescale, weights)
            out = self.add_values(out * rescale, weights, v[keys])
            peak = new_peak
        return self.normalise(out, total), peak.astype(np.float64) + np.log(total)

    def logits(self, q: Array, k: Array) -> Array:
        return q @ k.T * self.case.scale

    def hide(self, logits: Array, seen: Array) -> Array:
        return np.where(seen, logits, -np.inf)

    def next_peak(self, peak: Array, logits: Array) -> Array:
        return np.maximum(peak, logits.max(1, keepdims=True))

    def exp(self, x: Array) -> Array:
        return np.exp(x)

    def weights(self, logits: Array, shift: Array) -> Array:
        return self.exp(logits - shift)

    def add_weights(self, total: Array, weights: Array) -> Array:
        return total + weights.sum(1, keepdims=True)

    def add_values(self, out: Array, weights: Array, v: Array) -> Array:
        return out + weights @ v

    def normalise(self, out: Array, total: Array) -> Array:
        return out / np.where(total == 0, 1, total)


class SplitKeys(Flash):
    """Attention on four parts of the keys, whose outputs are then merged in turn."""

    def attend(self, q: Array, k: Array, v: Array, seen: Array) -> Array:
        parts = [self.attend_to_part(q, k[keys], v[keys], seen[:, keys]) for keys in self.parts(len(k))]
        out, log_total = parts[0]
        for part, log_part in parts[1:]:
            merged = np.logaddexp(log_total, log_part)
            out = out * self.share(log_total, merged) + part * self.share(log_part, merged)
            log_total = merged
        return out

    def parts(self, length: int) -> list[slice]:
        return spans(length, -(-length // 4))

    def share(self, log_part: Array, log_total: Array) -> Array:
        return np.where(log_part == -np.inf, 0, np.exp(log_part - log_total))


class KeepsCache(Flash):
    """Attention that also returns its keys and values, in caches of the case's capacity."""

    def __init__(self, case: Attention) -> None:
        require(case, rotary="none")
        super().__init__(case)

    def __call__(self, q: Array, k: Array, v: Array, *tables: Array) -> Array:
        return super().__call__(q, k, v, *tables), self.cache(k), self.cache(v)

    def cache(self, x: Array) -> Array:
        return np.pad(x, [(0, 0), (0, 0), (0, self.case.capacity - self.case.kv_len), (0, 0)])


class Chunked:
    """Decay attention: the formula within a chunk, and a decayed state for all that came before it."""

    chunk = 64

    def __init__(self, case: DecayAttention) -> None:
        self.case = case

    def __call__(self, q: Array, v: Array, decay: Array) -> Array:
        case = self.case
        out = np.empty(case.output_shape, np.float32)
        states = self.first_states()
        with np.errstate(all="ignore"):
            for row, head in np.ndindex(case.batch, case.heads):
                queries, values = wide(q[row, head]), wide(v[row, head % case.value_heads])
                state, rate = states[row][head], decay[head]
                for times in spans(case.time, self.chunk):
                    x, y = queries[times], values[times]
                    step = np.arange(len(x), dtype=np.float32)[:, None]
                    out[row, head, times] = (x @ x.T * self.weights(rate, step)) @ y + rate**step * (x @ state)
                    state[...] = rate ** len(x) * state + x.T @ (rate ** (len(x) - step) * y)
            return out.astype(q.dtype)

    def first_states(self) -> Array:
        case = self.case
        return np.zeros((case.batch, case.heads, case.latent, case.embd), np.float32)

    def weights(self, rate: Array, step: Array) -> Array:
        """rate^(i−j) below the diagonal, and zero elsewhere."""
        return np.tril(rate ** np.abs(step - step.T), -1)


class Muon:
    """The Newton-Schulz iteration, with its polynomial in Horner's form."""

    def __init__(self, case: NewtonSchulz) -> None:
        self.case = case

    def __call__(self, g: Array) -> Array:
        tall = self.case.rows > self.case.cols
        with np.errstate(all="ignore"):
            x = self.normalise(g.mT if tall else g)
            for _ in range(self.case.steps):
                x = self.step(x)
            return (x.mT if tall else x).astype(g.dtype)

    def normalise(self, g: Array) -> Array:
        return wide(g) / (self.norm(wide(g)) + 1e-7)

    def norm(self, x: Array) -> Array:
        return np.linalg.norm(x, axis=(-2, -1), keepdims=True)

    def step(self, x: Array) -> Array:
        square = product(x)
        return A * x + square @ (B * x + C * (square @ x))
