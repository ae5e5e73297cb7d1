"""Attention in float64: every row where that is quick, and sampled rows elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelmark.workloads.attention_draws import AXES, EQUAL_WEIGHTS, KEY_AXES, sum_of_visible
from kernelmark.workloads.masks import dense_span
from kernelmark.workloads.precision import Floats
from kernelmark.workloads.reference import Matrices, Reference, sample_rows
from kernelmark.workloads.rotary import rotated
from kernelmark.workloads.tensor import Tensor

if TYPE_CHECKING:
    from kernelmark.workloads.attention import Attention

Rows = NDArray[np.intp]
Limit = Callable[[float], float]  # from the case's limit to an output's own

PAIRS_CHECKED = 2**25  # query-key pairs in one draw, over all heads
_FEWEST_ROWS = 64  # in each head
_PAIRS_AT_ONCE = 2**21
_BAND = 1024  # under a window, the queries that are taken together lie this close


def _keys_reached(case: Attention) -> int:
    """The most keys that one group of queries is multiplied by."""
    return min(case.kv_len, case.window + case.lookahead + _BAND) if case.mask == "window" else case.kv_len


def _groups(case: Attention, rows: Rows) -> Iterator[slice]:
    """Runs of the sorted rows to take together."""
    most, start = max(1, _PAIRS_AT_ONCE // _keys_reached(case)), 0
    while start < len(rows):
        stop = min(start + most, len(rows))
        if case.mask == "window":
            stop = min(stop, int(np.searchsorted(rows, rows[start] + _BAND)))
        yield slice(start, stop)
        start = stop


class Block(NamedTuple):
    """Some queries of one head, against the keys that they may see."""

    part: slice  # of the rows that were asked for
    keys: slice
    weights: Floats
    lse: Floats


def blocks(case: Attention, head: int, rows: Rows, q: Floats, k: Floats) -> Iterator[Block]:
    """The softmax of some rows of one head. `q` holds just those rows, and `k` just the real keys."""
    starts, stops = dense_span(case, len(k) - case.q_len + rows, len(k))
    for part in _groups(case, rows):
        first, last = starts[part].min() if case.mask == "window" else 0, stops[part].max()
        logits = (case.scale * q[part]) @ k[first:last].T
        if case.mask != "full":
            seen = case.visible(head, rows[part, None], np.arange(first, last), len(k))
            np.copyto(logits, -np.inf, where=~seen)
        peak = logits.max(axis=1, initial=-1e300)
        logits -= peak[:, None]
        weights = np.exp(logits, out=logits)
        total = np.maximum(weights.sum(axis=1), 1)  # at least 1 already, unless no key is visible
        weights *= 1 / total[:, None]
        lse = np.where(stops[part] > starts[part], peak + np.log(total), -np.inf)
        yield Block(part, slice(first, last), weights, lse)


def attend(case: Attention, head: int, rows: Rows, q: Floats, k: Floats, v: Floats) -> tuple[Floats, Floats]:
    """Some rows of one head's output, and each one's Σ weights²."""
    out, spread = np.zeros((len(rows), v.shape[1])), np.zeros(len(rows))
    for part, keys, weights, _ in blocks(case, head, rows, q, k):
        out[part] = weights @ v[keys]
        spread[part] = np.einsum("ij,ij->i", weights, weights)
    return out, spread


def _rows_afforded(case: Attention) -> int:
    """In each head."""
    return max(_FEWEST_ROWS, PAIRS_CHECKED // (case.batch * case.heads * _keys_reached(case)))


def takes_every_row(case: Attention) -> bool:
    return case.q_len <= _rows_afforded(case)


def sampled_rows(case: Attention, seed: tuple[int, ...]) -> Rows:
    """Sorted rows for each head, repeated where needed so that all heads have equally many."""
    rng = np.random.default_rng(seed)
    picks = [sample_rows(rng, case.q_len, _rows_afforded(case)) for _ in range(case.batch * case.heads)]
    most = max(map(len, picks))
    return np.sort([np.resize(rows, most) for rows in picks]).reshape(case.batch, case.heads, most)


def turned(case: Attention, tables: Sequence[Tensor], x: Floats, positions: Rows, back: bool = False) -> Floats:
    if not tables:
        return x
    cos, sin = (table.values[positions] for table in tables)
    return rotated(x, cos, -sin if back else sin, case.rotary)


def real_keys(case: Attention, inputs: Sequence[Tensor], b: int, kv_head: int) -> Floats:
    """Those within the sequence's length, with the newest rotated."""
    length = case.lengths[b]
    keys = inputs[1].matrix(b, kv_head)[:length].astype(np.float64)
    first = length - case.q_len
    keys[first:] = turned(case, inputs[3:], keys[first:], np.arange(first, length))
    return keys


def sampled_reference(case: Attention, inputs: Sequence[Tensor]) -> Reference:
    q, _, v, *tables = inputs
    rows = sampled_rows(case, q.seed)
    out, spread = np.empty((*rows.shape, case.value_dim)), np.empty(rows.shape)
    for b, kv_head in np.ndindex(case.batch, case.kv_heads):
        length = case.lengths[b]
        keys, values = real_keys(case, inputs, b, kv_head), v.matrix(b, kv_head)[:length].astype(np.float64)
        for h in range(kv_head * case.group, (kv_head + 1) * case.group):
            queries = q.matrix(b, h)[rows[b, h]].astype(np.float64)
            queries = turned(case, tables, queries, length - case.q_len + rows[b, h])
            out[b, h], spread[b, h] = attend(case, h, rows[b, h], queries, keys, values)

    batch, heads = np.ogrid[: case.batch, : case.heads]
    return Reference(
        shape=case.output_shape,
        values=out,
        axes=AXES,
        observe=lambda output: output[batch[..., None], heads[..., None], rows],
        locate=None if rows.shape[-1] == case.q_len else lambda at: (*at[:2], int(rows[at])),
        typical_norm=float(np.sqrt(spread.mean() * case.value_dim)),
    )


def lse_reference(case: Attention, inputs: Sequence[Tensor]) -> Reference:
    """The sampled rows. Where the logits are all zero it is the logarithm of a count, and every row is known."""
    q, _, _, *tables = inputs
    shape, sample = case.output_shape[:3], sampled_rows(case, q.seed)
    lse, known = np.zeros(shape), np.full(shape, q.draw == EQUAL_WEIGHTS)
    for b, head in np.ndindex(shape[:2]):
        length, rows = case.lengths[b], sample[b, head]
        if q.draw == EQUAL_WEIGHTS:
            with np.errstate(divide="ignore"):
                lse[b, head] = np.log(sum_of_visible(case, head, np.ones((length, 1))))[:, 0]
            continue
        queries = turned(case, tables, q.matrix(b, head)[rows].astype(np.float64), length - case.q_len + rows)
        for block in blocks(case, head, rows, queries, real_keys(case, inputs, b, head // case.group)):
            lse[b, head, rows[block.part]] = block.lse
        known[b, head, rows] = True
    return Reference(
        shape=shape,
        values=lse,
        name="the log-sum-exp",
        output=1,
        dtype="float32",
        axes=AXES[:3],
        observe=lambda output: np.where(known, output, 0),
        derived=not known.all(),
        typical_norm=2 * case.q_len**0.5,  # a logarithm near zero is no more precise than one near 1
    )


def cache_references(case: Attention, inputs: Sequence[Tensor], limit: float | None = None) -> list[Reference]:
    """For a kernel that keeps a KV cache. A call must write the newest keys, and the unused end may hold anything."""
    slots, lengths = np.arange(case.capacity)[:, None], np.array(case.lengths)[:, None, None, None]
    newest = (lengths - case.q_len <= slots) & (slots < lengths)

    def used_part(cache: Floats, b: int, kv_head: int) -> Floats:
        used = np.zeros((case.kv_len, cache.shape[1]))
        used[: case.lengths[b]] = cache[: case.lengths[b]]
        return used

    def keys(b: int, kv_head: int) -> Floats:
        return used_part(real_keys(case, inputs, b, kv_head), b, kv_head)

    def values(b: int, kv_head: int) -> Floats:
        return used_part(inputs[2].matrix(b, kv_head), b, kv_head)

    found = []
    for output, name, expect in ((1, "key cache", keys), (2, "value cache", values)):
        used = inputs[output]
        cache = Matrices(shape=used.shape, axes=KEY_AXES, seed=used.seed, view=used_part)
        fields = {"name": name, "output": output + case.lse, "optional": True, "rewritten": newest, "limit": limit}
        shape = (case.batch, case.kv_heads, case.capacity, used.shape[-1])
        found += [replace(reference, shape=shape) for reference in cache.references(expect, **fields)]
    return found
