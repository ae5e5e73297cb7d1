"""`block-gather`: sparse attention from standard operators, whose work follows the mask's density.

The mask is known when the graph is built. So each tile of queries gathers just the key blocks that it can see, by
constant indices, and attends over those: all batch rows and heads at once, in a product small enough to stay in cache.
"""

from math import gcd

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


def _pattern_heads(case: Attention, together: int) -> Integers:
    """The heads up to where their masks start to repeat, in rows of those that read their keys together."""
    period = np.lcm(case.layouts if case.mask == "block-sparse" else 1, together)
    return np.arange(period if case.heads % period == 0 else case.heads).reshape(-1, together)


def _needed_blocks(case: Attention, heads: Integers, queries: Integers, lengths: Integers, block: int) -> Integers:
    """For each length and row of heads, the blocks that any of its queries sees, padded with some that none does."""
    first, last = lengths - case.q_len + queries[0], lengths - case.q_len + queries[-1]
    start, stop = masks.dense_span(case, first, lengths)[0], masks.dense_span(case, last, lengths)[1]
    edges = np.arange(0, case.kv_len, block)
    in_span = (edges + block > start[:, None]) & (edges < stop[:, None])
    # A stripe, once visible, stays so: the last query sees all that the others do.
    in_stripe = case.visible(heads[..., None], queries[-1], edges, lengths[:, None, None, None])
    needed = in_span[:, None] | np.broadcast_to(in_stripe, (len(lengths), *heads.shape, len(edges))).any(-2)
    return np.sort(np.argsort(~needed, kind="stable")[..., : max(1, needed.sum(-1).max())])


def _attend(case: Attention, queries: Integers, together: int, q: Value, k: Value, v: Value) -> Value:
    """One tile. `together` heads form one longer run of queries, over the union of their blocks."""
    heads, lengths = _pattern_heads(case, together), np.array(case.kv_lens or [case.kv_len])
    block = gcd(case.block_size, case.kv_len)  # so that keys can be viewed as whole blocks, with no padded copy
    blocks = _needed_blocks(case, heads, queries, lengths, block)
    keys = (blocks[..., None] * block + np.arange(block)).reshape(len(lengths), len(heads), 1, 1, -1)
    seen = case.visible(heads[..., None, None], queries[:, None], keys, lengths[:, None, None, None, None])
    seen = np.broadcast_to(seen, (*keys.shape[:2], together, len(queries), keys.shape[-1]))
    seen = seen.reshape(len(lengths), 1, len(heads), together * len(queries), -1)

    lead = (case.batch, case.heads // heads.size, len(heads))
    key_heads = np.arange(0, case.batch * case.heads, together).reshape(*lead, 1) // case.group
    index = key_heads * (case.kv_len // block) + blocks[:, None]

    def gather(x: Value) -> Value:
        whole = together == case.group and keys.shape[-1] == case.kv_len
        return (x if whole else x.reshape(-1, block * x.shape[-1])[index]).reshape(*lead, -1, x.shape[-1])

    tile = q[:, :, queries[0] : queries[-1] + 1].reshape(*lead, -1, case.head_dim)
    logits = (tile * q.graph.constant(case.scale, q.dtype)) @ gather(k).mT
    out = softmax(where(seen, logits, -np.inf)) @ gather(v)
    return where(seen.any(-1, keepdims=True), out, 0).reshape(case.batch, case.heads, len(queries), -1)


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
    rotate, together = plain.rotary(case, FRAMEWORK), case.group if share else 1

    def run(q: Value, k: Value, v: Value, *tables: Value) -> Value:
        q, k = rotate(q, k, *tables)
        tiles = np.split(np.arange(case.q_len), range(tile, case.q_len, tile))
        return concatenate([_attend(case, queries, together, q, k, v) for queries in tiles], 2)

    return trace(run, case, backend)
