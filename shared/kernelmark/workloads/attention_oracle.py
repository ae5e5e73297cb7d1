"""Attention in float64: every row where that is quick, and sampled rows elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.workloads.masks import dense_span
from kernelmark.workloads.precision import Floats
from kernelmark.workloads.reference import Reference, by_matrix, sample_rows
from kernelmark.workloads.tensor import Tensor

if TYPE_CHECKING:
    from kernelmark.workloads.attention import Attention

Rows = NDArray[np.intp]

PAIRS_CHECKED = 2**25  # query-key pairs in one draw, over all heads
_FEWEST_ROWS = 64  # in each head
_PAIRS_AT_ONCE = 2**21


def _rows_per_head(case: Attention) -> int:
    return max(_FEWEST_ROWS, PAIRS_CHECKED // (case.batch * case.heads * case.kv_len))


def sums_weights(case: Attention, draw: int) -> bool:
    """Where rows are sampled, later draws end each value in 1. Then *every* row must end in Σ weights = 1."""
    return draw > 0 and case.q_len > _rows_per_head(case) and case.value_dim > 1


def rotated(x: Floats, cos: Floats, sin: Floats, kind: str) -> Floats:
    half = x.shape[-1] // 2
    a, b = (slice(half), slice(half, None)) if kind == "half" else (slice(0, None, 2), slice(1, None, 2))
    out = np.empty(x.shape)
    out[..., a] = x[..., a] * cos - x[..., b] * sin
    out[..., b] = x[..., a] * sin + x[..., b] * cos
    return out


def attend(case: Attention, head: int, rows: Rows, q: Floats, k: Floats, v: Floats) -> tuple[Floats, Floats]:
    """Some rows of one head, and each one's Σ weights². `q` holds just those rows, and `k` just the real keys."""
    out, spread = np.zeros((len(rows), v.shape[1])), np.zeros(len(rows))
    step = max(1, _PAIRS_AT_ONCE // len(k))
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        logits = (case.scale * q[part]) @ k.T
        if case.mask != "full":
            seen = case.visible(head, rows[part, None], np.arange(len(k)), len(k))
            np.copyto(logits, -np.inf, where=~seen)
        logits -= np.maximum(logits.max(axis=1, keepdims=True), -1e300)
        weights = np.exp(logits, out=logits)
        total = np.maximum(weights.sum(axis=1), 1)  # at least 1 already, unless no key is visible
        out[part] = weights @ v / total[:, None]
        spread[part] = np.einsum("ij,ij->i", weights, weights) / total**2
    return out, spread


def _picking(rows: Rows, columns: slice = slice(None)) -> dict[str, Any]:
    """The view that takes `rows[b, h]` from each head."""
    batch, heads = np.ogrid[: rows.shape[0], : rows.shape[1]]
    return {
        "observe": lambda output: output[batch[..., None], heads[..., None], rows, columns],
        "locate": lambda at: (*at[:2], int(rows[at])),
    }


def _sample(rng: np.random.Generator, lengths: Sequence[int], heads: int, count: int) -> Rows:
    """Rows for each head, repeated where needed so that all heads have equally many."""
    picks = [[sample_rows(rng, length, count) for _ in range(heads)] for length in lengths]
    most = max(len(rows) for row in picks for rows in row)
    return np.array([[np.resize(rows, most) for rows in row] for row in picks])


def references(case: Attention, inputs: Sequence[Tensor]) -> list[Reference]:
    q, k, v, *tables = inputs
    rng = np.random.default_rng(q.seed)
    rows = _sample(rng, [case.q_len] * case.batch, case.heads, _rows_per_head(case))
    slots = _sample(rng, case.lengths, case.kv_heads, max(_FEWEST_ROWS, 2**14 // (case.batch * case.kv_heads)))
    out, spread = np.empty((*rows.shape, case.value_dim)), np.empty(rows.shape)
    caches = [np.empty((*slots.shape, width)) for width in (case.head_dim, case.value_dim)]

    def turn(x: Floats, positions: Rows) -> Floats:
        if not tables:
            return x
        cos, sin = (table.values[positions] for table in tables)
        return rotated(x, cos, sin, case.rotary)

    for b, length in enumerate(case.lengths):
        first = length - case.q_len
        for kv_head in range(case.kv_heads):
            keys, values = (tensor.matrix(b, kv_head)[:length].astype(np.float64) for tensor in (k, v))
            keys[first:] = turn(keys[first:], np.arange(first, length))
            for cache, source in zip(caches, (keys, values), strict=True):
                cache[b, kv_head] = source[slots[b, kv_head]]
            for h in range(kv_head * case.group, (kv_head + 1) * case.group):
                queries = turn(q.matrix(b, h)[rows[b, h]].astype(np.float64), first + rows[b, h])
                out[b, h], spread[b, h] = attend(case, h, rows[b, h], queries, keys, values)

    summed = sums_weights(case, draw=q.seed[1])
    columns = slice(-1 if summed else None)
    norm = float(np.sqrt(spread.mean() * case.value_dim))
    found = [Reference(shape=case.output_shape, values=out[..., columns], typical_norm=norm, **_picking(rows, columns))]
    for output, (name, cache) in enumerate(zip(("key cache", "value cache"), caches, strict=True), start=1):
        shape = (case.batch, case.kv_heads, case.capacity, cache.shape[-1])
        found.append(Reference(name=name, output=output, optional=True, shape=shape, values=cache, **_picking(slots)))
    if summed:
        found.append(_weight_sums(case))
    return found


def _weight_sums(case: Attention) -> Reference:
    def sees_a_key(b: int) -> Floats:
        length = case.lengths[b]
        start, stop = dense_span(case, np.arange(length - case.q_len, length), length)
        return np.broadcast_to(1.0 * (stop > start)[:, None], (case.heads, case.q_len, 1))

    values = by_matrix(sees_a_key, (case.batch,))
    return Reference(name="sum of weights", shape=case.output_shape, values=values, observe=lambda y: y[..., -1:])
