"""Online-softmax attention that reads only the key tiles that its mask leaves visible, and masks only their edges.

Prefill and decode are two tilings of this one kernel. A program's rows are `BLOCK_Q` queries of `BLOCK_HEADS` heads:
- prefill takes many queries of one head, and the longest walks start first, so the triangle's short ones fill the gaps;
- decode takes all the heads that share a key head, so each key is read once, and splits its walk to fill the card.
"""

from math import e, log2
from typing import Any

import torch
import triton
import triton.language as tl

from kernelmark.workloads import Attention
from kernelmark_cuda import launch
from kernelmark_cuda.attend import rotary
from kernelmark_cuda.attend.memory import length_of, load_keys, load_rows, row_at, store_rows
from kernelmark_cuda.attend.pattern import pattern
from kernelmark_cuda.attend.sizes import cdiv, padded
from kernelmark_cuda.attend.splits import LOWEST, counters, hand_in, merge
from kernelmark_cuda.attend.tiling import Tiling
from kernelmark_cuda.attend.walk import span, striped_steps, striped_tile, visible
from kernelmark_cuda.plans import Run
from kernelmark_cuda.relaunch import Launch

_L2_BYTES = 16 * 2**20  # of keys and values in use at one time


@triton.jit
def _place(walk: tl.tensor, teams: tl.tensor, section: tl.tensor, tiles: tl.tensor) -> tuple[tl.tensor, ...]:
    """A walk's team of heads and its tile of queries: the last tiles first, in sections whose keys fit in L2."""
    first, rank = walk // (section * tiles) * section, walk % (section * tiles)
    size = tl.minimum(section, teams - first)
    return first + rank % size, tiles - 1 - rank // size


@triton.jit
def _rows(head: tl.tensor, query: tl.tensor, ROWS: tl.constexpr, BLOCK_Q: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Each row's head and query, as columns."""
    rows = tl.arange(0, ROWS)[:, None]
    return head + (0 if ROWS == BLOCK_Q else rows // BLOCK_Q), query + rows % BLOCK_Q


@triton.jit
def _weigh(result: tl.tensor, rescale: tl.tensor, weights: tl.tensor, values: tl.tensor) -> tl.tensor:
    return tl.dot(weights.to(values.dtype), values, result * rescale[:, None], input_precision="ieee")


@triton.jit(do_not_specialize=["teams", "section", "q_len", "kv_len", "splits"])
def attend(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor,
    newest: tl.tensor, lengths: tl.tensor, scratch: tl.tensor, arrivals: tl.tensor,
    q_strides: tl.tuple, k_strides: tl.tuple, v_strides: tl.tuple, out_strides: tl.tuple,
    teams: tl.tensor, section: tl.tensor, q_len: tl.tensor, kv_len: tl.tensor, splits: tl.tensor, scale: tl.tensor,
    KV_HEADS: tl.constexpr, GROUP: tl.constexpr, HEAD_DIM: tl.constexpr, VALUE_DIM: tl.constexpr,
    MASK: tl.constexpr, STRIPES: tl.constexpr, BLOCK_HEADS: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_KV: tl.constexpr,
    BLOCK_D: tl.constexpr, BLOCK_V: tl.constexpr, TMA: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Under `TMA`, the first four are descriptors. Each of the next four is None where it isn't needed."""
    ROWS: tl.constexpr = max(16, BLOCK_HEADS * BLOCK_Q)
    TEAMS: tl.constexpr = (GROUP + BLOCK_HEADS - 1) // BLOCK_HEADS  # on one key head
    walk = tl.program_id(0) if scratch is None else tl.program_id(0) // splits
    team, tile = _place(walk, teams, section, (q_len + BLOCK_Q - 1) // BLOCK_Q)
    batch, kv_head = team // TEAMS // KV_HEADS, team // TEAMS % KV_HEADS
    head, query = kv_head * GROUP + team % TEAMS * BLOCK_HEADS, tile * BLOCK_Q
    last_head = tl.minimum(head + BLOCK_HEADS, (kv_head + 1) * GROUP) - 1
    heads, queries = _rows(head, query, ROWS, BLOCK_Q)
    bound = tl.where(heads <= last_head, q_len, 0)  # a row is padding unless its query is below this
    if TMA:
        q_tile = q.load([batch, head, query, 0]).reshape(ROWS, BLOCK_D)
    else:
        q_rows = row_at(q, q_strides, batch, heads, queries)
        if ROWS > 16:
            q_tile = load_rows(q_rows, queries < bound, q_strides[3], 0, HEAD_DIM, BLOCK_D)

    # Some row sees each key from `low` to `high`, and every row those from `all_low` to `all_high`.
    length = length_of(lengths, batch, kv_len)
    cached = length - q_len
    low, all_high = span(cached + query, length, MASK)
    all_low, high = span(cached + tl.minimum(query + BLOCK_Q, q_len) - 1, length, MASK)
    striped = striped_steps(head, low, MASK, STRIPES, BLOCK_KV) if MASK.stride else 0
    begin, steps = 0, striped + (high - low + BLOCK_KV - 1) // BLOCK_KV
    if scratch is not None:
        split, share = tl.program_id(0) % splits, (steps + splits - 1) // splits
        begin, steps = split * share, tl.minimum((split + 1) * share, steps)

    top = tl.full((ROWS,), LOWEST, tl.float32)
    total = tl.full((ROWS,), 0, tl.float32)
    result = tl.full((ROWS, BLOCK_V), 0, tl.float32)
    if OVERLAP:  # each step finishes the one before it, so the first has no values and one more has no keys
        weights, rescale = tl.full((ROWS, BLOCK_KV), 0, tl.float32), tl.full((ROWS,), 0, tl.float32)
        last_start, last_end = kv_len, kv_len
    for step in range(begin, steps + OVERLAP):
        start, end = low + (step - striped) * BLOCK_KV, high
        edge = (start < all_low) | (start + BLOCK_KV > all_high)
        if MASK.stride:
            stripe_start, stripe_end, owner = striped_tile(step, head, low, MASK, STRIPES, BLOCK_KV)
            start, end = tl.where(step < striped, stripe_start, start), tl.where(step < striped, stripe_end, end)
            edge = tl.where(step < striped, (start + BLOCK_KV > end) | (STRIPES > 1), edge)
        if OVERLAP:
            start, edge = tl.where(step < steps, start, kv_len), edge | (step == steps)
        if ROWS == 16:  # so few are fetched again with each tile, and the first keys need not wait behind them
            q_tile = load_rows(q_rows, queries < tl.where(start < end, bound, 0), q_strides[3], 0, HEAD_DIM, BLOCK_D)
        if newest is None:
            k_tile = load_keys(k, k_strides, batch, kv_head, start, end, HEAD_DIM, BLOCK_KV, BLOCK_D, TMA)
        else:  # the rotated keys are laid out like the rotated queries
            keys = start + tl.arange(0, BLOCK_KV)[:, None]
            rotated = row_at(newest, q_strides, batch, kv_head, keys - cached)
            columns = tl.arange(0, BLOCK_D)[None, :]  # added before the choice, or Triton loads element by element
            cells = tl.where(keys < cached, row_at(k, k_strides, batch, kv_head, keys) + columns, rotated + columns)
            k_tile = tl.load(cells, (keys < end) & (columns < HEAD_DIM), 0.0)
        if not OVERLAP:
            last_start, last_end = start, end
        v_tile = load_keys(v, v_strides, batch, kv_head, last_start, last_end, VALUE_DIM, BLOCK_KV, BLOCK_V, TMA)

        logits = tl.dot(q_tile, k_tile.T, input_precision="ieee")
        if OVERLAP:  # Hopper's tensor cores work on this while the softmax below runs
            result = _weigh(result, rescale, weights, v_tile)
            last_start, last_end = start, end
        if edge:
            if STRIPES > 1:  # two layouts can share a stripe, and a row must count it only once
                ends = tl.where((step < striped) & (heads % MASK.layouts != owner % MASK.layouts), 0, end)
            else:
                ends = end
            seen = visible(heads, cached + queries, length, start, ends, MASK, BLOCK_KV)
            logits = tl.where(seen, logits, float("-inf"))
        new_top = tl.maximum(top, tl.max(logits, 1) * scale)
        weights, rescale = tl.exp2(logits * scale - new_top[:, None]), tl.exp2(top - new_top)
        top, total = new_top, total * rescale + tl.sum(weights, 1)
        if not OVERLAP:
            result = _weigh(result, rescale, weights, v_tile)

    total = tl.where(total == 0, 1.0, total)
    result *= (1 / total)[:, None]
    if TMA:
        out.store([batch, head, query, 0], result.to(q_tile.dtype).reshape(1, 1, ROWS, BLOCK_V))
    elif scratch is None:
        store_rows(row_at(out, out_strides, batch, heads, queries), queries < bound, 0, VALUE_DIM, result)
    elif hand_in(scratch, arrivals, walk, split, splits, result, top + tl.log2(total), BLOCK_HEADS * BLOCK_Q):
        merged = merge(scratch, walk, splits, BLOCK_HEADS * BLOCK_Q, BLOCK_V)
        out_heads, out_queries = _rows(head, query, BLOCK_HEADS * BLOCK_Q, BLOCK_Q)
        rows = row_at(out, out_strides, batch, out_heads, out_queries)
        store_rows(rows, out_queries < tl.where(out_heads <= last_head, q_len, 0), 0, VALUE_DIM, merged)


def prepare(case: Attention, tiling: Tiling, *tensors: Any) -> Run:
    """A function of tensors like `q, k, v, cos, sin, lengths`, the last three of which may be None."""
    q, k, v, cos, sin, lengths = tensors
    device = q.device
    rotate = None if cos is None else rotary.prepare(case, q, k, cos, sin)
    all_new = rotate is not None and case.q_len == case.kv_len and lengths is None
    if rotate:
        q, newest = rotary.outputs(case, q)
        k = newest if all_new else k
    copy_keys = rotate is not None and k.stride(3) != 1  # cached keys are read beside rotated ones, and alike
    k = k.contiguous() if copy_keys else k
    out = q.new_empty(case.output_shape)
    block_d, block_v = padded(case.head_dim), padded(case.value_dim)
    block_q, block_kv = tiling.block_q, tiling.block_kv
    blocks = [(block_q, block_d), (block_kv, block_d), (block_kv, block_v), (block_q, block_v)]
    # TMA reads whole tiles, and what lies past a row's own length may be NaN.
    whole_tiles = lengths is None and (rotate is None or all_new)
    tma = whole_tiles and tiling.suits_tma and launch.card(device).tma and all(map(launch.describable, (q, k, v, out)))
    describers = [launch.describer(x, (1, 1, *block)) for x, block in zip((q, k, v, out), blocks, strict=True) if tma]

    teams, walks = tiling.teams(case), tiling.walks(case)
    head_bytes = case.kv_len * (case.head_dim + case.value_dim) * case.item_size
    kernel = Launch(
        attend,
        walks * tiling.splits,
        device,
        q_strides=q.stride(),
        k_strides=k.stride(),
        v_strides=v.stride(),
        out_strides=out.stride(),
        teams=teams,
        section=min(teams, max(1, _L2_BYTES // head_bytes) * cdiv(case.group, tiling.block_heads)),
        q_len=case.q_len,
        kv_len=case.kv_len,
        splits=tiling.splits,
        scale=case.scale * log2(e),
        KV_HEADS=case.kv_heads,
        GROUP=case.group,
        HEAD_DIM=case.head_dim,
        VALUE_DIM=case.value_dim,
        MASK=pattern(case),
        STRIPES=tiling.stripes(case),
        BLOCK_HEADS=tiling.block_heads,
        BLOCK_Q=block_q,
        BLOCK_KV=block_kv,
        BLOCK_D=block_d,
        BLOCK_V=block_v,
        TMA=tma,
        OVERLAP=tiling.overlap,
        num_warps=tiling.warps,
        num_stages=tiling.stages,
        # Given no limit, ptxas may spill the pointers of a small tile to meet one of its own choosing.
        maxnreg=None if tma else min(255, 2048 // tiling.warps),
    )
    shape, split = case.output_shape, tiling.splits > 1
    scratch_size = walks * tiling.splits * tiling.rows * (block_v + 1)

    def run(q: Any, k: Any, v: Any, cos: Any, sin: Any, lengths: Any) -> torch.Tensor:
        newest = scratch = arrivals = None
        if rotate:
            q, newest = rotate(q, k, cos, sin, lengths)
            k, newest = (newest, None) if all_new else (k.contiguous() if copy_keys else k, newest)
        if split:
            scratch, arrivals = q.new_empty(scratch_size, dtype=torch.float32), counters(device, walks)
        out = q.new_empty(shape)
        operands = [q, k, v, out]
        if tma:
            operands = [describe(x) for describe, x in zip(describers, operands, strict=True)]
        kernel(*operands, newest, lengths, scratch, arrivals)
        return out

    return run
