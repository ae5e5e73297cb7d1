"""The gradients of q, k and v in float64, a block of queries at a time.

With the weights P and the cotangent dO, the logits' gradient is dS = P ∘ (dO vᵀ − δ), where δ = Σ P ∘ dO vᵀ over a row.
Then dq = scale · dS k, dk = scale · dSᵀ q and dv = Pᵀ dO.

A key's gradient needs every query, so rows can't be sampled as the output's are. Where all the pairs are too many,
two draws stand in. In one, only the sampled queries have a cotangent. In the other all have one, but the weights are
equal, which makes each gradient a running sum.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from math import prod, sqrt
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kernelmark.workloads import attention_oracle as forward
from kernelmark.workloads.attention_draws import AXES, KEY_AXES, sum_of_viewers, sum_of_visible
from kernelmark.workloads.draws import ExposingDraw
from kernelmark.workloads.precision import SMALLEST_NORMAL, Floats
from kernelmark.workloads.reference import Matrices, Reference
from kernelmark.workloads.tensor import Tensor

if TYPE_CHECKING:
    from kernelmark.workloads.attention import Attention

FEW_COTANGENTS = ExposingDraw("a cotangent for some queries")
ORTHOGONAL = ExposingDraw("queries orthogonal to keys")

_NEGLIGIBLE = 2.0**-30  # a weight or a gradient that no kernel needs to resolve
_VALUES_KEPT = 2**23  # larger gradients are worked out again for each of q, k and v


class Gradient(NamedTuple):
    """Of one matrix."""

    values: Floats
    squared_sizes: Floats  # of each row, were none of its terms to cancel; rounding errors are in proportion


def keep_alternate_pairs(case: Attention, parity: int, matrix: Floats, *index: int) -> Floats:
    """Queries keep one half of the coordinates and keys the other. Rotary mixes only within a pair."""
    column = np.arange(case.head_dim)
    pair = column % (case.head_dim // 2) if case.rotary == "half" else column // 2
    return matrix * (pair % 2 == parity)


def signed_copies(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Values that are all one vector of signs, or its negative."""
    return np.outer(*(rng.choice(np.array([-1, 1], np.float32), size) for size in shape))


def _squares(matrix: Floats) -> Floats:
    return np.einsum("ij,ij->i", matrix, matrix)


def _smallest(case: Attention) -> float:
    """Below this, a rounding error no longer shrinks with its value."""
    return max(SMALLEST_NORMAL[case.dtype], _NEGLIGIBLE)


def _by_blocks(
    case: Attention, head: int, rows: forward.Rows, q: Floats, k: Floats, v: Floats, cotangent: Floats
) -> list[Gradient]:
    """What these rows of one head contribute to each gradient."""
    dq, dk, dv = gradients = [Gradient(np.zeros(x.shape), np.zeros(len(x))) for x in (q, k, v)]
    gain, key_squares = case.scale**2 * np.square(v).mean(), _squares(k)
    for block in forward.blocks(case, head, rows, q[rows], k):
        queries, keys, weights = rows[block.part], block.keys, block.weights
        d_out = cotangent[queries]
        d_logits = d_out @ v[keys].T
        d_logits -= np.einsum("ij,ij->i", weights, d_logits)[:, None]
        d_logits *= weights
        dq.values[queries] = case.scale * (d_logits @ k[keys])
        dk.values[keys] += d_logits.T @ (case.scale * q[queries])
        dv.values[keys] += weights.T @ d_out

        squared = np.square(weights) + _smallest(case) ** 2 * (weights > 0)
        dq.squared_sizes[queries] = gain * _squares(d_out) * (squared @ key_squares[keys])
        dk.squared_sizes[keys] += gain * (_squares(d_out) * _squares(q[queries])) @ squared
        dv.squared_sizes[keys] += _squares(d_out) @ squared
    return gradients


def _by_running_sums(case: Attention, head: int, q: Floats, k: Floats, v: Floats, cotangent: Floats) -> list[Gradient]:
    """One head under `ORTHOGONAL`. Value j is sign_j · v_0, so dS_ij = pull_i · (sign_j − the mean of those seen)."""
    over_keys, over_queries = partial(sum_of_visible, case, head), partial(sum_of_viewers, case, head, len(k))
    weight = 1 / np.maximum(over_keys(np.ones((len(k), 1))), 1)
    sign = v[:, :1] / v[0, 0]
    mean_sign = weight * over_keys(sign)
    pull = case.scale * weight * (cotangent @ v[0])[:, None]
    dq = pull * (over_keys(sign * k) - mean_sign * over_keys(k))
    dk = sign * over_queries(pull * q) - over_queries(pull * mean_sign * q)
    dv = over_queries(weight * cotangent)

    squared = (weight**2 + _smallest(case) ** 2) * _squares(cotangent)[:, None]
    return [
        Gradient(dq, case.scale**2 * (squared * over_keys(_squares(k)[:, None]))[:, 0]),
        Gradient(dk, case.scale**2 * over_queries(squared * _squares(q)[:, None])[:, 0]),
        Gradient(dv, over_queries(squared)[:, 0]),
    ]


def _of_key_head(
    case: Attention, inputs: Sequence[Tensor], rows: forward.Rows, b: int, kv_head: int
) -> list[list[Gradient]]:
    """For each of q, k and v, the gradients of its matrices that belong to one key head."""
    q, k, v, *tables, cotangent = inputs
    length = case.lengths[b]
    keys = forward.real_keys(case, inputs[:-1], b, kv_head)
    values = v.matrix(b, kv_head)[:length].astype(np.float64)
    newest = np.arange(length - case.q_len, length)
    of_queries = []
    dk, dv = (Gradient(np.zeros(x.shape[2:]), np.zeros(case.kv_len)) for x in (k, v))
    for head in range(kv_head * case.group, (kv_head + 1) * case.group):
        queries = forward.turned(case, tables, q.matrix(b, head).astype(np.float64), newest)
        arrays = (queries, keys, values, cotangent.matrix(b, head).astype(np.float64))
        if q.draw == ORTHOGONAL:
            dq, *shares = _by_running_sums(case, head, *arrays)
        else:
            dq, *shares = _by_blocks(case, head, np.unique(rows[b, head]), *arrays)
        of_queries.append(dq._replace(values=forward.turned(case, tables, dq.values, newest, back=True)))
        for total, share in zip((dk, dv), shares, strict=True):
            total.values[:length] += share.values
            total.squared_sizes[:length] += share.squared_sizes
    if tables:
        dk.values[newest] = forward.turned(case, tables, dk.values[newest], newest, back=True)
    return [of_queries, [dk], [dv]]


def references(case: Attention, inputs: Sequence[Tensor], limit: forward.Limit) -> list[Reference]:
    """Each row is judged against its own size, since the last key's gradient may be a thousandth of the first's."""
    seed, draw = inputs[0].seed, inputs[0].draw
    rows = forward.sampled_rows(case, seed)
    complete = forward.takes_every_row(case) or isinstance(draw, ExposingDraw)
    small = sum(prod(tensor.shape) for tensor in inputs[:3]) <= _VALUES_KEPT
    of_key_head = lru_cache(None if small else 1)(partial(_of_key_head, case, inputs, rows))

    def gradient(position: int, b: int, head: int) -> Gradient:
        kv_head, member = divmod(head, case.group if position == 0 else 1)
        return of_key_head(b, kv_head)[position][member]

    @lru_cache(None)
    def row_scales(position: int, b: int, head: int) -> Floats:
        values, squared_sizes = gradient(position, b, head)
        sizes = np.sqrt(np.maximum(squared_sizes, 0)) + _smallest(case) * sqrt(values.shape[1])
        known = complete or np.isin(np.arange(len(values)), rows[b, head])
        return (known / sizes)[:, None]

    def view(position: int, matrix: Floats, b: int, head: int) -> Floats:
        return matrix * row_scales(position, b, head)

    def expect(position: int, b: int, head: int) -> Floats:
        return view(position, gradient(position, b, head).values, b, head)

    found = []
    for position, tensor in enumerate(inputs[:3]):
        name, output = f"the gradient of {tensor.name}", 1 + case.lse + position
        if complete or position == 0:
            axes = KEY_AXES if position else AXES
            matrices = Matrices(shape=tensor.shape, axes=axes, seed=seed, view=partial(view, position))
            found += matrices.references(
                partial(expect, position), name=name, output=output, limit=limit, typical_norm=1.0
            )
        if not complete:  # a sample of no rows: it must still be finite, and agree with an earlier call's
            found.append(
                Reference(
                    shape=tensor.shape,
                    values=np.empty(0),
                    name=name,
                    output=output,
                    observe=lambda _: np.empty(0),
                    locate=lambda at: at,
                    limit=limit,
                )
            )
    return found
