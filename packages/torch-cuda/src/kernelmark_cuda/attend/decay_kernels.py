"""Decay attention, a chunk of time at a time: the formula within a chunk, and a running state for all before it.

A short sequence is one chunk. Nearly all its work is q qᵀ, a small symmetric matrix with a long inner dimension, so
only the lower tiles are computed, and each is split along that dimension over the whole card.
A long one is many chunks, and takes linear time: the state Σ decay^(start−j) q_jᵀ v_j stands for everything earlier.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from kernelmark_cuda.attend.chunking import TILE
from kernelmark_cuda.attend.memory import load_rows, row_at, store_rows

_TILE = tl.constexpr(TILE)


@triton.jit
def _log_decay(decay: tl.tensor, stride: tl.tensor, head: tl.tensor) -> tl.tensor:
    """In base 2. A decay of 0 gets a finite one, so that its power 0 is 1."""
    value = tl.load(decay + head * stride).to(tl.float32)
    return tl.where(value == 0, -1e4, tl.log2(tl.where(value == 0, 1.0, value)))


@triton.jit
def _faded(score: tl.tensor, lag: tl.tensor, log_decay: tl.tensor) -> tl.tensor:
    return tl.where(lag > 0, score * tl.exp2(tl.maximum(lag, 0) * log_decay), 0.0)


@triton.jit(do_not_specialize=["heads", "time"])
def scores(
    q: tl.tensor, partial: tl.tensor, q_strides: tl.tuple, heads: tl.tensor, time: tl.tensor, latent: tl.tensor,
    chunk: tl.tensor, splits: tl.tensor, share: tl.tensor,
    BLOCK_LATENT: tl.constexpr, PRODUCTS: tl.constexpr, EARLY: tl.constexpr,
) -> None:  # fmt: skip
    """partial[matrix, i, split, j within i's chunk] = one split's share of q_i · q_j, for j < i."""
    if EARLY:
        gdc_launch_dependents()
    side, chunks = chunk // _TILE, (time + chunk - 1) // chunk
    pairs = side * (side + 1) // 2
    # Tiles that read the same columns of q run together.
    pair, split = tl.program_id(0) % pairs, tl.program_id(0) // pairs % splits
    place = tl.program_id(0) // pairs // splits
    matrix, start = place // chunks, place % chunks * chunk
    # Row r of the triangle and its mirror image hold side + 1 tiles between them.
    row, column = pair // (side + 1), pair % (side + 1)
    row, column = tl.where(column <= row, row, side - 1 - row), tl.where(column <= row, column, column - row - 1)

    i = start + row * _TILE + tl.arange(0, _TILE)[:, None]
    j = start + column * _TILE + tl.arange(0, _TILE)[:, None]
    later = row_at(q, q_strides, matrix // heads, matrix % heads, i)
    earlier = row_at(q, q_strides, matrix // heads, matrix % heads, j)
    first, last = split * share, tl.minimum((split + 1) * share, latent)
    total = tl.full((_TILE, _TILE), 0, tl.float32)
    if row == column:
        for at in range(first, last, BLOCK_LATENT):
            a = load_rows(later, i < time, q_strides[3], at, latent, BLOCK_LATENT)
            total = tl.dot(a, a.T, total, input_precision=PRODUCTS)
    else:
        for at in range(first, last, BLOCK_LATENT):
            a = load_rows(later, i < time, q_strides[3], at, latent, BLOCK_LATENT)
            b = load_rows(earlier, j < time, q_strides[3], at, latent, BLOCK_LATENT)
            total = tl.dot(a, b.T, total, input_precision=PRODUCTS)
    rows = partial + ((matrix.to(tl.int64) * time + i) * splits + split) * chunk
    store_rows(rows, i < time, column * _TILE, _needed(i - start), total)


@triton.jit
def _needed(row: tl.tensor) -> tl.tensor:
    """The scores that are kept of a row in a chunk: those before the diagonal, in whole vectors."""
    return (row + 15) // 16 * 16


@triton.jit(do_not_specialize=["heads", "time"])
def scan(
    q: tl.tensor, v: tl.tensor, decay: tl.tensor, states: tl.tensor, q_strides: tl.tuple, v_strides: tl.tuple,
    decay_stride: tl.tensor,
    heads: tl.tensor, time: tl.tensor, latent: tl.tensor, embd: tl.tensor, chunk: tl.tensor,
    BLOCK_LATENT: tl.constexpr, BLOCK_EMBD: tl.constexpr, PRODUCTS: tl.constexpr,
) -> None:  # fmt: skip
    """states[matrix, c] = the state at the end of chunk c, for each chunk but the last."""
    across, down = (embd + BLOCK_EMBD - 1) // BLOCK_EMBD, (latent + BLOCK_LATENT - 1) // BLOCK_LATENT
    left, top = tl.program_id(0) % across * BLOCK_EMBD, tl.program_id(0) // across % down * BLOCK_LATENT
    matrix = tl.program_id(0) // across // down
    batch, head = matrix // heads, matrix % heads
    log_decay = _log_decay(decay, decay_stride, head)
    steps, rows = tl.arange(0, _TILE)[:, None], top + tl.arange(0, BLOCK_LATENT)[:, None]
    fading = tl.exp2((steps - _TILE) * -log_decay)
    # Near 1, a factor rounded to float32 would compound its error at every step. Its distance from 1 doesn't.
    loss = (1 - tl.exp2(log_decay.to(tl.float64) * _TILE)).to(tl.float32)
    kept = (time - 1) // chunk
    state = tl.full((BLOCK_LATENT, BLOCK_EMBD), 0, tl.float32)
    for at in range(0, kept * chunk, _TILE):
        j = at + steps
        keys = load_rows(row_at(q, q_strides, batch, head, j), j < time, q_strides[3], top, latent, BLOCK_LATENT)
        values = load_rows(row_at(v, v_strides, batch, head, j), j < time, v_strides[3], left, embd, BLOCK_EMBD)
        state = tl.dot(keys.T, (values * fading).to(values.dtype), state - loss * state, input_precision=PRODUCTS)
        if (at + _TILE) % chunk == 0:
            stored = states + ((matrix.to(tl.int64) * kept + at // chunk) * latent + rows) * embd
            store_rows(stored, rows < latent, left, embd, state)


@triton.jit(do_not_specialize=["heads", "time"])
def combine(
    v: tl.tensor, decay: tl.tensor, partial: tl.tensor, out: tl.tensor, q: tl.tensor, states: tl.tensor,
    q_strides: tl.tuple, v_strides: tl.tuple, decay_stride: tl.tensor,
    heads: tl.tensor, time: tl.tensor, latent: tl.tensor, embd: tl.tensor, chunk: tl.tensor, splits: tl.tensor,
    ROWS: tl.constexpr, BLOCK_LATENT: tl.constexpr, BLOCK_EMBD: tl.constexpr, PRODUCTS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:  # fmt: skip
    """Sum the splits in a fixed order, weigh the values by them, and add the last chunk's state."""
    across, down = (embd + BLOCK_EMBD - 1) // BLOCK_EMBD, (time + ROWS - 1) // ROWS
    left, top = tl.program_id(0) % across * BLOCK_EMBD, tl.program_id(0) // across % down * ROWS
    matrix, start = tl.program_id(0) // across // down, top // chunk * chunk
    batch, head = matrix // heads, matrix % heads
    log_decay = _log_decay(decay, decay_stride, head)
    i = top + tl.arange(0, ROWS)[:, None]
    if EARLY:  # this kernel was launched while `scores` still ran
        gdc_wait()

    result = tl.full((ROWS, BLOCK_EMBD), 0, tl.float32)
    if states is not None:
        state = states + (matrix.to(tl.int64) * ((time - 1) // chunk) + top // chunk - 1) * latent * embd
        q_rows = row_at(q, q_strides, batch, head, i)
        for at in range(0, tl.where(start > 0, latent, 0), BLOCK_LATENT):
            rows = at + tl.arange(0, BLOCK_LATENT)[:, None]
            queries = load_rows(q_rows, i < time, q_strides[3], at, latent, BLOCK_LATENT)
            earlier = load_rows(state + rows.to(tl.int64) * embd, rows < latent, 1, left, embd, BLOCK_EMBD)
            result = tl.dot(queries, earlier, result, input_precision=PRODUCTS)
        result *= tl.exp2((i - start) * log_decay)

    for at in range(start, tl.minimum(top + ROWS, time) - 1, _TILE):
        j = at + tl.arange(0, _TILE)[:, None]
        values = load_rows(row_at(v, v_strides, batch, head, j), j < time, v_strides[3], left, embd, BLOCK_EMBD)
        shares = partial + (matrix.to(tl.int64) * time + i) * splits * chunk
        score = tl.full((ROWS, _TILE), 0, tl.float32)
        for split in tl.range(0, splits, loop_unroll_factor=4 if ROWS == 16 else 1):
            score += load_rows(
                shares + tl.cast(split, tl.int64) * chunk, i < time, 1, at - start, _needed(i - start), _TILE
            )
        weights = _faded(score, i - at - tl.arange(0, _TILE)[None, :], log_decay)
        result = tl.dot(weights.to(values.dtype), values, result, input_precision=PRODUCTS)
    store_rows(out + (matrix.to(tl.int64) * time + i) * embd, i < time, left, embd, result)


@triton.jit(do_not_specialize=["heads", "time"])
def combine_row(
    v: tl.tensor, decay: tl.tensor, partial: tl.tensor, out: tl.tensor, v_strides: tl.tuple, decay_stride: tl.tensor,
    heads: tl.tensor, time: tl.tensor, embd: tl.tensor, chunk: tl.tensor, splits: tl.tensor,
    BLOCK_EMBD: tl.constexpr, EARLY: tl.constexpr,
) -> None:  # fmt: skip
    """`combine` for one chunk with many splits. Summing them is most of the work, so each row has its own program."""
    across = (embd + BLOCK_EMBD - 1) // BLOCK_EMBD
    left, row = tl.program_id(0) % across * BLOCK_EMBD, tl.program_id(0) // across
    matrix, i = row // time, row % time
    log_decay = _log_decay(decay, decay_stride, matrix % heads)
    if EARLY:
        gdc_wait()

    result = tl.full((BLOCK_EMBD,), 0, tl.float32)
    for at in range(0, i, _TILE):
        j = at + tl.arange(0, _TILE)
        v_rows = row_at(v, v_strides, matrix // heads, matrix % heads, j[:, None])
        values = load_rows(v_rows, j[:, None] < i, v_strides[3], left, embd, BLOCK_EMBD)
        score = tl.full((_TILE,), 0, tl.float32)
        for first in range(0, splits, 128):
            split = first + tl.arange(0, 128)[:, None]
            rows = partial + (row.to(tl.int64) * splits + split) * chunk
            score += tl.sum(load_rows(rows, split < splits, 1, at, _needed(i), _TILE), 0)
        result += tl.sum(_faded(score, i - j, log_decay)[:, None] * values, 0)
    columns = left + tl.arange(0, BLOCK_EMBD)
    tl.store(out + row.to(tl.int64) * embd + columns, result.to(out.dtype.element_ty), columns < embd)
