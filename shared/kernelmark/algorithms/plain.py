"""Each workload's formula as it is written: the baseline on every framework with NumPy-like arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.algorithms.newton_schulz import Terms
from kernelmark.backend import Array
from kernelmark.workloads import Attention, Case, DecayAttention, Gram, NewtonSchulz
from kernelmark.workloads.newton_schulz import EPSILON, A, B, C

Function = Callable[..., Array]


def _add_product(term: Array, a: Array, b: Array, *, beta: float, alpha: float = 1.0) -> Array:
    product = a @ b
    return beta * term + (product if alpha == 1 else alpha * product)


def _accumulate(total: Array, terms: Terms) -> Array:
    for weight, matrix in terms:
        total = total + weight * matrix
    return total


@dataclass(frozen=True, kw_only=True)
class Framework:
    """The few operations that frameworks spell differently."""

    xp: Any  # the namespace, for `where`, `concatenate` and `stack`
    constant: Callable[[NDArray[Any]], Array]  # from the host to the device
    cast: Callable[[Array, Any], Array]  # to another array's dtype
    softmax: Function  # over the last axis
    norm: Function  # Frobenius, of the last two axes, which are kept
    add_product: Function = _add_product  # beta · term + alpha · a b, for a framework that has it as one operation
    accumulate: Function = _accumulate  # total + Σ weight · matrix, which may overwrite the total
    empty: Function | None = None  # of an array's kind and a shape, if arrays can be written to and slices are views
    logsumexp: Function | None = None  # over the last axis, for a framework whose attention has `lse`
    float32: Any = "float32"  # as `cast` spells it


def gram(case: Gram, framework: Framework) -> Function:
    return lambda x: x @ x.mT


def newton_schulz(case: NewtonSchulz, framework: Framework) -> Function:
    tall = case.rows > case.cols

    def run(g: Array) -> Array:
        x = g.mT if tall else g
        x = x / (framework.norm(x) + EPSILON)
        for _ in range(case.steps):
            r = x @ x.mT
            update = framework.add_product(r, r, r, beta=B, alpha=C)
            x = framework.add_product(x, update, x, beta=A)
        return x.mT if tall else x

    return run


def rotary(case: Attention, framework: Framework) -> Callable[..., tuple[Array, Array]]:
    """A function from `q, k, *tables` to q and k with their newest positions rotated."""
    if case.rotary == "none":
        return lambda q, k: (q, k)
    xp, half = framework.xp, case.head_dim // 2
    first = np.array(case.lengths)[:, None, None] - case.q_len
    positions = framework.constant(first + np.arange(case.q_len))
    oldest = int(first.min())  # no row rotates a key before this one
    new = framework.constant((np.arange(oldest, case.kv_len) >= first)[..., None])

    def turn(x: Array, cos: Array, sin: Array) -> Array:
        if case.rotary == "half":
            a, b = x[..., :half], x[..., half:]
            return xp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)
        a, b = x[..., 0::2], x[..., 1::2]
        return xp.stack([a * cos - b * sin, a * sin + b * cos], -1).reshape(x.shape)

    def run(q: Array, k: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
        tail = k[:, :, oldest:]
        tail = xp.where(new, turn(tail, cos[oldest : case.kv_len], sin[oldest : case.kv_len]), tail)
        return turn(q, cos[positions], sin[positions]), xp.concatenate([k[:, :, :oldest], tail], 2)

    return run


def dense_mask(case: Attention) -> NDArray[np.bool_] | None:
    """Which keys each query sees, broadcastable to (batch, heads, q_len, kv_len); None where all are visible."""
    if case.mask == "full" and case.kv_lens is None:
        return None
    length = np.array(case.kv_lens or [case.kv_len], np.int32)[:, None, None, None]
    head, query, key = (np.arange(n, dtype=np.int32) for n in (case.heads, case.q_len, case.kv_len))
    return case.visible(head[:, None, None], query[:, None], key, length)


def without_padding(case: Attention, framework: Framework) -> Function:
    """A function that zeroes keys or values beyond `kv_lens` where they are NaN, which no weight of zero hides."""
    if case.padding != "nan":
        return lambda x: x
    real = framework.constant(np.arange(case.kv_len)[:, None] < np.array(case.lengths)[:, None, None, None])
    return lambda x: framework.xp.where(real, x, 0)


def padding_fault(case: Attention) -> str | None:
    """The known fault of a peer that hides keys by their weights alone."""
    if case.padding == "nan" and min(case.lengths) < case.kv_len:
        return "it multiplies hidden values by zero, so NaN beyond kv_lens reaches the output"
    return None


def attention(case: Attention, framework: Framework) -> Function:
    xp, rotate, seen = framework.xp, rotary(case, framework), dense_mask(case)
    cleared = without_padding(case, framework)
    sighted = None
    if seen is not None and not seen.any(-1).all():
        sees_a_key = seen.any(-1, keepdims=True)
        sighted = framework.constant(sees_a_key)
        seen = seen | ~sees_a_key  # such a row is zeroed afterwards, but a NaN in it would reach the gradients
    mask = None if seen is None else framework.constant(seen)
    # The query heads that share a key head become one longer run of queries, so that keys are never copied.
    grouped = (case.batch, case.kv_heads, case.group * case.q_len, -1)
    by_head = (case.batch, case.heads, case.q_len, -1)

    def run(q: Array, k: Array, v: Array, *tables: Array) -> Array:
        q, k = rotate(q, cleared(k), *tables)
        logits = ((q * case.scale).reshape(grouped) @ k.mT).reshape(by_head)
        if mask is not None:
            logits = xp.where(mask, logits, -np.inf)
        out = (framework.softmax(logits).reshape(grouped) @ cleared(v)).reshape(by_head)
        if sighted is not None:
            out = xp.where(sighted, out, 0)
        if not case.lse:
            return out
        assert framework.logsumexp
        lse = framework.logsumexp(framework.cast(logits, framework.float32))
        return out, lse if sighted is None else xp.where(sighted[..., 0], lse, -np.inf)

    return run


def decay_attention(case: DecayAttention, framework: Framework) -> Function:
    time = np.arange(case.time, dtype=np.float32)
    lag = framework.constant(np.maximum(time[:, None] - time, 0))
    earlier = framework.constant(time[:, None] > time)

    def run(q: Array, v: Array, decay: Array) -> Array:
        weights = framework.cast(decay[:, None, None] ** lag, q.dtype)
        return framework.xp.where(earlier, (q @ q.mT) * weights, 0) @ v

    return run


FORMULAS: dict[str, Callable[[Any, Framework], Function]] = {
    "gram": gram,
    "newton-schulz": newton_schulz,
    "attention": attention,
    "decay-attention": decay_attention,
}


def scratch_bytes(case: Case, item_size: int) -> int:
    """Roughly what a formula's intermediates need at once, so that it can be refused before it allocates."""
    if isinstance(case, Attention):
        bytes_per_logit = (5 if case.backward else 3) * item_size + (8 if case.lse else 0)
        return prod(case.output_shape[:3]) * case.kv_len * bytes_per_logit
    if isinstance(case, DecayAttention):
        return (2 * case.batch * case.heads * item_size + 4 * case.heads + 8) * case.time**2
    return 4 * prod(case.output_shape) * item_size
