"""`block-gather`: sparse attention from standard operators, whose work follows the mask's density.

The mask is known when the graph is built. So each tile of queries gathers just the key blocks that it can see, by
constant indices, and attends over those: all batch rows and heads at once, in a product small enough to stay in cache.
"""

from dataclasses import dataclass
from functools import cached_property
from math import gcd, lcm

import numpy as np
from numpy.typing import NDArray

from kernelmark.algorithms import plain
from kernelmark.backend import Array
from kernelmark.errors import Unsupported
from kernelmark.registry import Plan, kernel
from kernelmark.workloads import Attention, masks
from kernelmark_ort.binding import trace
from kernelmark_ort.device import Ort
from kernelmark_ort.graph import Value, concatenate, softmax, where
from kernelmark_ort.plain import FRAMEWORK

Integers = NDArray[np.int64]

_MOST_TILES = 1024


@dataclass(frozen=True)
class Tile:
    """Some queries, and the keys that they need. Masks that repeat over batch rows or heads are held once."""

    case: Attention
    queries: Integers
    together: int  # heads that form one longer run of queries, over the union of their blocks

    @property
    def block(self) -> int:
        """Keys gathered as one. It divides their number, so that blocks are a view and not a padded copy."""
        return gcd(self.case.block_size, self.case.kv_len)

    @property
    def lengths(self) -> Array:
        return np.array(self.case.kv_lens or [self.case.kv_len])

    @property
    def heads(self) -> Integers:
        """Those before the masks start to repeat, in rows that go together."""
        case = self.case
        period = lcm(case.layouts if case.mask == "block-sparse" else 1, self.together)
        return np.arange(period if case.heads % period == 0 else case.heads).reshape(-1, self.together)

    @cached_property
    def blocks(self) -> Integers:
        """By length and row of heads: the blocks that any query sees, made equally many with some that none does."""
        case, lengths, heads = self.case, self.lengths, self.heads
        start, _ = masks.dense_span(case, lengths - case.q_len + self.queries[0], lengths)
        _, stop = masks.dense_span(case, lengths - case.q_len + self.queries[-1], lengths)
        edges = np.arange(0, case.kv_len, self.block)
        in_span = (edges + self.block > start[:, None]) & (edges < stop[:, None])
        # A stripe, once visible, stays so: the last query sees all that the others do.
        in_stripe = case.visible(heads[..., None], self.queries[-1], edges, lengths[:, None, None, None])
        needed = in_span[:, None] | np.broadcast_to(in_stripe, (len(lengths), *heads.shape, len(edges))).any(-2)
        return np.sort(np.argsort(~needed, kind="stable")[..., : max(1, needed.sum(-1).max())])

    @property
    def width(self) -> int:
        return self.blocks.shape[-1] * self.block

    def attend(self, q: Value, k: Value, v: Value) -> Value:
        case, queries, heads = self.case, self.queries, self.heads
        keys = (self.blocks[..., None] * self.block + np.arange(self.block)).reshape(
            -1, 1, len(heads), 1, 1, self.width
        )
        seen = case.visible(heads[..., None, None], queries[:, None], keys, self.lengths.reshape(-1, 1, 1, 1, 1, 1))
        lead = (case.batch, case.heads // heads.size, len(heads))
        key_heads = np.arange(0, case.batch * case.heads, self.together).reshape(*lead, 1) // case.group
        index = key_heads * (case.kv_len // self.block) + self.blocks[:, None]

        def gather(x: Value) -> Value:
            whole = self.together == case.group and self.width == case.kv_len
            return (x if whole else x.reshape(-1, self.block * x.shape[-1])[index]).reshape(*lead, -1, x.shape[-1])

        by_head = (*lead, self.together, len(queries), -1)
        rows = q[:, :, queries[0] : queries[-1] + 1].reshape(*lead, -1, case.head_dim)
        logits = (rows * q.graph.constant(case.scale, q.dtype)) @ gather(k).mT  # ONNX Runtime fuses all three
        weights = softmax(where(seen, logits.reshape(by_head), -np.inf))
        out = (weights.reshape(logits.shape) @ gather(v)).reshape(by_head)
        return where(seen.any(-1, keepdims=True), out, 0).reshape(case.batch, case.heads, len(queries), -1)


def _scratch_elements(case: Attention, tiles: list[Tile]) -> int:
    """Every tile's mask, and the widest one's logits, keys and values."""
    first = tiles[0]
    patterns = len(first.lengths) * (first.heads.size if case.mask == "block-sparse" else 1)
    per_key = 2 * len(first.queries) + (case.head_dim + case.value_dim) // first.together
    widest = max(tile.width for tile in tiles)
    return patterns * sum(len(tile.queries) * tile.width for tile in tiles) + case.batch * case.heads * per_key * widest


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
    runs = np.split(np.arange(case.q_len), range(tile, case.q_len, tile))
    tiles = [Tile(case, queries, case.group if share else 1) for queries in runs]
    backend.require(_scratch_elements(case, tiles) * backend.working_size(case))
    rotate, cleared = plain.rotary(case, FRAMEWORK), plain.without_padding(case, FRAMEWORK)

    def run(q: Value, k: Value, v: Value, *tables: Value) -> Value:
        q, k = rotate(q, cleared(k), *tables)
        v = cleared(v)
        return concatenate([each.attend(q, k, v) for each in tiles], 2)

    return trace(run, case, backend)
