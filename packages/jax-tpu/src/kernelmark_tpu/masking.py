"""A case's mask in Splash's terms: which tiles to visit, and a rule that the kernel evaluates within them.

Splash's own mask classes find the tiles by evaluating every query-key pair on the host, twice: 11 billion at the
published shape, for each configuration. Here they follow from each query's first and last visible key.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from kernelmark.backend import Array
from kernelmark.workloads import Attention, masks
from kernelmark_tpu.partition import Tiling

Integers = NDArray[np.integer[Any]]


class Tiles(NamedTuple):
    """For each block of queries, by step of the kernel's grid: a block of keys, and whether to attend to it."""

    block: Integers
    needed: Integers


def _queries(tiling: Tiling) -> Integers:
    """The query in each padded row, shard after shard. Padding repeats a real one, so that it needs no other tile."""
    within = np.minimum(np.arange(tiling.padded_rows), tiling.rows - 1)
    return np.minimum(np.arange(tiling.query_shards)[:, None] * tiling.rows + within, tiling.case.q_len - 1).ravel()


def _lengths(tiling: Tiling) -> Integers:
    return np.resize(np.array(tiling.case.lengths, np.int32), tiling.batch)[:, None, None]


def tiles(tiling: Tiling) -> Tiles:
    """One table serves all batch rows and heads, so under `block-sparse` it skips only what `causal` would."""
    case = tiling.case
    lengths: Any = np.unique(case.lengths)[:, None, None]
    start, stop = masks.dense_span(case, lengths - case.q_len + _queries(tiling).reshape(-1, tiling.block_q), lengths)
    first = start.min(axis=(0, 2))[:, None] // tiling.block_kv * (case.mask != "block-sparse")
    last = (stop.max(axis=(0, 2))[:, None] - 1) // tiling.block_kv
    block = first + np.arange((last - first).max() + 1)
    # A spare step names the block that is already loaded, so nothing is fetched. The tables live in scalar memory.
    smallest = np.min_scalar_type(-int(last.max()) - 1)
    return Tiles(np.clip(block, 0, np.maximum(last, 0)).astype(smallest), (block <= last).astype(np.int8))


def tiles_by_keys(tiling: Tiling) -> Tiles:
    """The same tiles for the gradients of k and v, whose kernel steps through a shard's blocks of queries.

    It is indexed by block of queries and block of keys, and names a block of queries.
    """
    forward = tiles(tiling)
    needed = np.zeros((len(forward.block), tiling.padded_keys // tiling.block_kv), np.int8)
    rows, steps = np.nonzero(forward.needed)
    needed[rows, forward.block[rows, steps]] = 1
    by_shard = needed.reshape(tiling.query_shards, -1, needed.shape[1])
    count = by_shard.shape[1]
    first, last = by_shard.argmax(axis=1), count - 1 - by_shard[:, ::-1].argmax(axis=1)
    block = np.clip(np.arange(count)[:, None], first[:, None], last[:, None])  # a spare step fetches nothing
    return Tiles(block.reshape(needed.shape).astype(np.min_scalar_type(-count - 1)), needed)


def _layout_bits(case: Attention) -> int:
    return (min(case.layouts, case.heads) - 1).bit_length() if case.mask == "block-sparse" else 0


def query_ids(tiling: Tiling) -> Array:
    """All that the rule learns of a query: its position, with its head's layout in the low bits where heads differ."""
    case, bits = tiling.case, _layout_bits(tiling.case)
    positions = _lengths(tiling) - case.q_len + jnp.asarray(_queries(tiling), jnp.int32)
    layouts = jnp.arange(tiling.heads, dtype=jnp.int32)[:, None] % min(case.layouts, case.heads) if bits else 0
    return (positions << bits) + layouts


def rule(case: Attention) -> Callable[[Array, Array], Array]:
    if bits := _layout_bits(case):
        return lambda ids, keys: masks.visible(case, ids & (2**bits - 1), ids >> bits, keys)
    return lambda ids, keys: masks.visible(case, 0, ids, keys)


def key_segments(tiling: Tiling) -> Array | None:
    """Queries are in segment 0, and keys past a batch row's length in segment 1. None where no query sees those."""
    case = tiling.case
    looks_ahead = case.mask == "full" or (case.mask == "window" and case.lookahead > 0)
    if not looks_ahead or min(case.lengths) == tiling.padded_keys:
        return None
    return (jnp.arange(tiling.padded_keys) >= _lengths(tiling)[:, 0]).astype(jnp.int32)


def blind_rows(case: Attention) -> NDArray[np.bool_]:
    """By batch row and query, whether no key is visible. Splash leaves NaN or a mean of the values there."""
    lengths: Any = np.array(case.lengths)[:, None]
    start, stop = masks.dense_span(case, lengths - case.q_len + np.arange(case.q_len), lengths)
    return stop <= start
