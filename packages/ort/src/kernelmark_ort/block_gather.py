"""`block-gather`: sparse attention from standard operators, whose work follows the mask's density.

The mask is known when the graph is built. So each tile of queries gathers just the key blocks that it can see, by
constant indices, and attends over those. Tiles that see equally many blocks share one batched product, whichever head
or position they come from. So no tile is padded, and most batches need only one small mask between them.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from math import gcd, lcm
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelmark.algorithms import plain
from kernelmark.errors import Unsupported
from kernelmark.registry import Plan, kernel
from kernelmark.workloads import Attention, masks
from kernelmark_ort.binding import trace
from kernelmark_ort.device import Ort
from kernelmark_ort.graph import Value, concatenate, softmax, where
from kernelmark_ort.plain import FRAMEWORK

Integers = NDArray[np.int64]

_MOST_TILES = 1024
_FEW_QUERIES, _NEARLY_ALL = 16, 0.8  # so few queries can't repay a copy of so many of the keys: they read all in place


class Tile(NamedTuple):
    """Some queries of some heads in one sequence, and the key blocks that any of them sees."""

    sequence: int
    heads: range  # they share their keys, and form one longer run of queries
    queries: range
    blocks: Integers


def block_length(case: Attention) -> int:
    """Keys gathered as one. It divides their number, so that blocks are a view and not a padded copy."""
    return gcd(case.block_size, case.kv_len)


def _pattern(case: Attention, heads: range) -> range:
    """The first heads that have the same masks as these."""
    first = heads.start % lcm(case.layouts if case.mask == "block-sparse" else 1, len(heads))
    return range(first, first + len(heads))


def _visible_blocks(case: Attention, length: int, heads: range, queries: range) -> Integers:
    """At least one, even for queries that see nothing."""
    start, _ = masks.dense_span(case, np.int64(length - case.q_len + queries[0]), length)
    _, stop = masks.dense_span(case, np.int64(length - case.q_len + queries[-1]), length)
    edges = np.arange(0, case.kv_len, block_length(case))
    in_span = (edges + block_length(case) > start) & (edges < stop)
    # A stripe, once visible, stays so: the last query sees all that the others do.
    in_stripe = np.atleast_2d(case.visible(np.array(heads)[:, None], queries[-1], edges, length)).any(0)
    blocks = np.flatnonzero(in_span | in_stripe)
    few_queries = len(heads) * len(queries) <= _FEW_QUERIES
    if few_queries and len(heads) == case.group and len(blocks) >= _NEARLY_ALL * len(edges):
        return np.arange(len(edges))
    return blocks if len(blocks) else np.zeros(1, np.int64)


def batches(case: Attention, tile: int, together: int) -> Iterator[list[Tile]]:
    """Tiles of one shape. A batch has no more of them than one position has, so that its logits stay small."""
    visible_blocks = cache(lambda length, heads, queries: _visible_blocks(case, length, heads, queries))
    by_shape = defaultdict(list)
    for start in range(0, case.q_len, tile):
        queries = range(start, min(start + tile, case.q_len))
        for sequence, length in enumerate(case.lengths):
            for first in range(0, case.heads, together):
                heads = range(first, first + together)
                blocks = visible_blocks(length, _pattern(case, heads), queries)
                by_shape[len(queries), len(blocks)].append(Tile(sequence, heads, queries, blocks))
    most = case.batch * case.heads // together
    for tiles in by_shape.values():
        yield from (tiles[start : start + most] for start in range(0, len(tiles), most))


def _rows(case: Attention, tiles: list[Tile]) -> Integers:
    """By tile: where its queries are among all the rows of q, which is also where its results belong."""
    heads = np.array([[tile.sequence * case.heads + head for head in tile.heads] for tile in tiles])
    queries = np.array([tile.queries for tile in tiles])
    return (heads[:, :, None] * case.q_len + queries[:, None]).reshape(len(tiles), -1)


def _mask(case: Attention, tiles: list[Tile]) -> NDArray[np.bool_]:
    """By tile, head, query and gathered key. It is held once for all the tiles, or all the heads, where they agree."""
    block = block_length(case)
    kinds = [(case.lengths[tile.sequence], _pattern(case, tile.heads), tile.queries) for tile in tiles]
    seen = {}
    for (length, heads, queries), tile in dict(zip(kinds, tiles, strict=True)).items():
        keys = (tile.blocks[:, None] * block + np.arange(block)).reshape(1, 1, -1)
        seen[length, heads, queries] = case.visible(
            np.array(heads)[:, None, None], np.array(queries)[:, None], keys, length
        )
    first, *others = seen.values()
    return first[None] if all(np.array_equal(first, other) for other in others) else np.stack([seen[k] for k in kinds])


def _take(x: Value, index: Integers, width: int) -> Value:
    """Rows of x, seen as rows of this width. Taking them all in order costs nothing."""
    rows = x.reshape(-1, width)
    return rows if np.array_equal(index.reshape(-1), np.arange(rows.shape[0])) else rows[index]


def _attend(case: Attention, tiles: list[Tile], q: Value, k: Value, v: Value) -> Value:
    """One batch's results, as rows."""
    block, count = block_length(case), len(tiles)
    key_heads = np.array([tile.sequence * case.kv_heads + tile.heads.start // case.group for tile in tiles])
    blocks = key_heads[:, None] * (case.kv_len // block) + np.stack([tile.blocks for tile in tiles])
    queries = _take(q, _rows(case, tiles), case.head_dim).reshape(count, -1, case.head_dim)
    keys, values = (_take(x, blocks, block * x.shape[-1]).reshape(count, -1, x.shape[-1]) for x in (k, v))

    seen, by_head = _mask(case, tiles), (count, len(tiles[0].heads), len(tiles[0].queries), -1)
    logits = (queries * q.graph.constant(case.scale, q.dtype)) @ keys.mT  # ONNX Runtime fuses all three
    weights = softmax(where(seen, logits.reshape(by_head), -np.inf))
    out = (weights.reshape(logits.shape) @ values).reshape(by_head)
    return where(seen.any(-1, keepdims=True), out, 0).reshape(-1, case.value_dim)


def _scratch_elements(case: Attention, plan: list[list[Tile]]) -> int:
    """A mask for each batch, the largest batch's logits, keys and values, and two copies of the output."""
    mask_elements, largest = 0, 0
    for tiles in plan:
        rows, keys = len(tiles[0].heads) * len(tiles[0].queries), len(tiles[0].blocks) * block_length(case)
        alike = case.kv_lens is None and (len(tiles[0].heads) == 1 or case.mask != "block-sparse")
        mask_elements += (len({tile.queries for tile in tiles}) if alike else len(tiles)) * rows * keys
        largest = max(largest, len(tiles) * keys * (2 * rows + case.head_dim + case.value_dim))
    return mask_elements + largest + 2 * case.batch * case.heads * case.q_len * case.value_dim


def _default(case: Attention) -> dict[str, object]:
    # Heads that share keys should share the gather, unless their stripes differ and there are many queries to pay for.
    return {"tile": 64 * -(-case.q_len // (64 * 256)), "share": case.mask != "block-sparse" or case.q_len <= 16}


def _illegal(case: Attention, tile: int, share: bool) -> str | None:
    fewest = -(-case.q_len // _MOST_TILES)
    if not isinstance(tile, int) or tile < fewest:
        return f"tile must be a whole number, at least {fewest}"
    return None if share in (False, True) else "share must be true or false"


@kernel(
    "attention",
    backend="ort",
    name="block-gather",
    space={"tile": [32, 64, 128, 256, 512], "share": [False, True]},
    default=_default,
    illegal=_illegal,
)
def block_gather(case: Attention, backend: Ort, tile: int, share: bool) -> Plan:
    if case.mask == "full":
        raise Unsupported("mask=full leaves no block to skip")
    plan = list(batches(case, tile, together=case.group if share else 1))
    backend.require(_scratch_elements(case, plan) * backend.working_size(case))
    rotate, cleared = plain.rotary(case, FRAMEWORK), plain.without_padding(case, FRAMEWORK)

    def run(q: Value, k: Value, v: Value, *tables: Value) -> Value:
        q, k = rotate(q, cleared(k), *tables)
        v = cleared(v)
        results = concatenate([_attend(case, tiles, q, k, v) for tiles in plan], 0)
        places = np.concatenate([_rows(case, tiles).reshape(-1) for tiles in plan])
        return _take(results, np.argsort(places), case.value_dim).reshape(case.output_shape)

    return trace(run, case, backend)
