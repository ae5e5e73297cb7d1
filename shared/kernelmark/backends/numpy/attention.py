"""Attention that skips what the mask hides.

Queries go in tiles. Set-up works out which keys each tile sees, and which of those only some of its queries see, so
that the timed call multiplies only the first and masks only the second. A tile's logits stay in the cache.
"""

from collections.abc import Iterator
from functools import cache, reduce
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np

from kernelmark.algorithms import plain
from kernelmark.backend import Array
from kernelmark.workloads import Attention

_LOGITS_AT_ONCE = 2**18


class Keys(NamedTuple):
    """What one tile of queries sees."""

    parts: list[slice | Array]  # runs that are read in place, or indices that are gathered
    hidden: list[tuple[slice, Array]]  # runs among those keys, each with its mask


def _runs(indices: Array, gap: int) -> list[slice]:
    pieces = np.split(indices, np.flatnonzero(np.diff(indices) > gap) + 1)
    return [slice(piece[0], piece[-1] + 1) for piece in pieces if len(piece)]


def _keys(case: Attention, heads: range, queries: range, length: int) -> Keys | None:
    if case.mask == "full":
        return Keys([slice(0, length)], [])
    head, query = np.array(heads, np.int32)[:, None, None], np.array(queries, np.int32)[:, None]
    seen = case.visible(head, query, np.arange(length, dtype=np.int32), length)
    flat = seen.reshape(-1, length)
    taken = np.flatnonzero(flat.any(0))
    if not len(taken):
        return None
    hidden = [(run, ~seen[..., taken[run]]) for run in _runs(np.flatnonzero(~flat.all(0)[taken]), gap=256)]
    runs = _runs(taken, gap=1)
    # A copy of the keys pays only where many queries will read it, or the runs are very short.
    in_place = len(runs) == 1 or (len(flat) <= 32 and len(taken) >= 32 * len(runs))
    return Keys([*runs] if in_place else [taken], hidden)


def _tiles(case: Attention, tile: int) -> Iterator[tuple[tuple[slice, ...], Keys | None]]:
    """Each tile's index into (batch, key head, head within its group, query), with its keys."""
    sparse = case.mask == "block-sparse" and case.kv_len > case.local_blocks * case.block_size  # or it has no stripes
    rows = min(tile, case.q_len)
    # Heads that share keys go together, unless their stripes differ and each has queries enough of its own.
    members = 1 if sparse and rows > 8 else max(1, min(case.group, 2 * tile // rows))
    room = max(1, _LOGITS_AT_ONCE // (members * rows * case.kv_len))
    kv_heads = 1 if sparse else min(case.kv_heads, room)
    sequences = 1 if case.kv_lens else max(1, room // kv_heads)
    keys = cache(lambda heads, queries, length: _keys(case, heads, queries, length))
    for b, kv, member, start in product(
        range(0, case.batch, sequences),
        range(0, case.kv_heads, kv_heads),
        range(0, case.group, members),
        range(0, case.q_len, tile),
    ):
        first = (kv * case.group + member) % case.layouts
        heads = range(first, first + min(members, case.group - member)) if sparse else range(1)
        index = np.s_[b : b + sequences, kv : kv + kv_heads, member : member + members, start : start + tile]
        yield index, keys(heads, range(start, min(start + tile, case.q_len)), case.lengths[b])


def _part(x: Array, part: slice | Array) -> Array:
    """`take` is the quicker gather, but it first copies the whole of an array that isn't contiguous."""
    return x.take(part, 2) if x.flags.c_contiguous and not isinstance(part, slice) else x[:, :, part]


def _attend(q: Array, k: Array, v: Array, keys: Keys, out: Array) -> None:
    ks, vs = ([_part(x, part) for part in keys.parts] for x in (k, v))
    queries = q.reshape(*q.shape[:2], -1, q.shape[-1])
    flat = queries @ ks[0].mT if len(ks) == 1 else np.concatenate([queries @ part.mT for part in ks], -1)
    logits = flat.reshape(*q.shape[:-1], -1)
    for columns, mask in keys.hidden:
        np.copyto(logits[..., columns], -np.inf, where=mask)
    flat -= flat.max(-1, keepdims=True, initial=-1e38)
    np.exp(flat, out=flat)
    total = np.maximum(logits @ np.ones(logits.shape[-1], np.float32), 1)  # below 1 only where no key is visible
    edges = pairwise(accumulate((part.shape[2] for part in vs), initial=0))
    mixed = reduce(np.add, (flat[..., start:stop] @ part for (start, stop), part in zip(edges, vs, strict=True)))
    np.divide(mixed.reshape(out.shape), total[..., None], out=out)


def _tiles_pay(case: Attention, tile: int) -> bool:
    """Whether tiles save more than the calls that they add. The costs are rough nanoseconds on one core."""
    widths = case.head_dim + case.value_dim
    each_logit, each_key = 2.3 + 0.013 * widths, 0.13 * widths
    each_tiled_logit = each_logit - 0.3  # it stays in the cache, and is never divided
    plain_ns = case.batch * case.kv_len * (case.heads * case.q_len * each_logit + case.kv_heads * each_key)
    queries = np.broadcast_to(0, (case.batch, case.kv_heads, case.group, case.q_len))
    tiled_ns = 0.0
    for index, keys in _tiles(case, tile):
        sequences, kv_heads, members, rows = queries[index].shape
        tiled_ns += 10_000
        for part in keys.parts if keys else []:
            count, reads = (part.stop - part.start, 1) if isinstance(part, slice) else (len(part), 2)
            tiled_ns += 4_000 + sequences * kv_heads * count * (members * rows * each_tiled_logit + reads * each_key)
    return tiled_ns < plain_ns


def default_tile(case: Attention) -> int:
    """0 stands for the plain form."""
    tile = 256 if case.mask == "full" else 128
    long = case.q_len >= 256 and case.kv_len >= 1024
    return tile if long or _tiles_pay(case, tile) else 0


def attention(case: Attention, framework: plain.Framework, tile: int) -> plain.Function:
    if tile == 0:
        return plain.attention(case, framework)
    rotate, tiles = plain.rotary(case, framework), list(_tiles(case, tile))
    grouped = (case.batch, case.kv_heads, case.group, case.q_len, -1)

    def run(q: Array, k: Array, v: Array, *tables: Array) -> Array:
        q, k = rotate(q, k, *tables)
        out = np.empty(case.output_shape, np.float32)
        queries, results = q.reshape(grouped), out.reshape(grouped)
        for index, keys in tiles:
            if keys is None:
                results[index] = 0
            else:
                _attend(queries[index] * case.scale, k[index[:2]], v[index[:2]], keys, results[index])
        return out

    return run
