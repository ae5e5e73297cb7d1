"""Rotate the queries and the newest keys, in one launch ahead of attention, which would do each key many times."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from kernelmark.workloads import Attention
from kernelmark_cuda.attend.memory import length_of, load_rows, row_at
from kernelmark_cuda.attend.sizes import cdiv, padded
from kernelmark_cuda.relaunch import Launch

_ROWS = tl.constexpr(16)


@triton.jit(do_not_specialize=["heads", "kv_heads", "q_len", "kv_len"])
def rotate(
    q: tl.tensor, k: tl.tensor, cos: tl.tensor, sin: tl.tensor, lengths: tl.tensor, out: tl.tensor,
    q_strides: tl.tuple, k_strides: tl.tuple, cos_strides: tl.tuple, sin_strides: tl.tuple, heads: tl.tensor,
    kv_heads: tl.tensor, q_len: tl.tensor, kv_len: tl.tensor,
    WIDTH: tl.constexpr, PAIRS: tl.constexpr, INTERLEAVED: tl.constexpr,
) -> None:  # fmt: skip
    tiles = (q_len + _ROWS - 1) // _ROWS
    matrix = tl.program_id(0) // tiles
    batch, head = matrix // (heads + kv_heads), matrix % (heads + kv_heads)
    rows = tl.program_id(0) % tiles * _ROWS + tl.arange(0, _ROWS)[:, None]
    positions = length_of(lengths, batch, kv_len) - q_len + rows
    real = (rows < q_len) & (positions >= 0)
    if head < heads:
        a, b = _load_pairs(row_at(q, q_strides, batch, head, rows), real, q_strides[3], WIDTH, PAIRS, INTERLEAVED)
    else:
        keys = row_at(k, k_strides, batch, head - heads, positions)
        a, b = _load_pairs(keys, real, k_strides[3], WIDTH, PAIRS, INTERLEAVED)
    c = load_rows(cos + positions.to(tl.int64) * cos_strides[0], real, cos_strides[1], 0, WIDTH // 2, PAIRS)
    s = load_rows(sin + positions.to(tl.int64) * sin_strides[0], real, sin_strides[1], 0, WIDTH // 2, PAIRS)

    pairs = tl.arange(0, PAIRS)[None, :]
    firsts = out + (matrix.to(tl.int64) * q_len + rows) * WIDTH + (2 * pairs if INTERLEAVED else pairs)
    inside = (rows < q_len) & (pairs < WIDTH // 2)
    tl.store(firsts, (a * c - b * s).to(out.dtype.element_ty), inside)
    tl.store(firsts + (1 if INTERLEAVED else WIDTH // 2), (a * s + b * c).to(out.dtype.element_ty), inside)


@triton.jit
def _load_pairs(
    rows: tl.tensor,
    real: tl.tensor,
    stride: tl.tensor,
    WIDTH: tl.constexpr,
    PAIRS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    if INTERLEAVED:
        a, b = tl.split(load_rows(rows, real, stride, 0, WIDTH, 2 * PAIRS).reshape(_ROWS, PAIRS, 2))
    else:
        a = load_rows(rows, real, stride, 0, WIDTH // 2, PAIRS)
        b = load_rows(rows, real, stride, WIDTH // 2, WIDTH, PAIRS)
    return a.to(tl.float32), b.to(tl.float32)


def outputs(case: Attention, like: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Room for the rotated queries and newest keys. They are views of one tensor, and so have the same strides."""
    both = like.new_empty(case.batch, case.heads + case.kv_heads, case.q_len, case.head_dim)
    return both.split_with_sizes((case.heads, case.kv_heads), 1)


def prepare(case: Attention, *tensors: torch.Tensor) -> Callable[..., tuple[torch.Tensor, torch.Tensor]]:
    """For tensors like `q, k, cos, sin`: a function from them and `lengths` to the rotated queries and newest keys."""
    q, k, cos, sin = tensors
    turn = Launch(
        rotate,
        case.batch * (case.heads + case.kv_heads) * cdiv(case.q_len, _ROWS.value),
        q.device,
        q_strides=q.stride(),
        k_strides=k.stride(),
        cos_strides=cos.stride(),
        sin_strides=sin.stride(),
        heads=case.heads,
        kv_heads=case.kv_heads,
        q_len=case.q_len,
        kv_len=case.kv_len,
        WIDTH=case.head_dim,
        PAIRS=padded(case.head_dim // 2),
        INTERLEAVED=case.rotary == "interleaved",
    )

    def run(q: torch.Tensor, *others: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
        rotated = outputs(case, q)
        turn(q, *others, rotated[0])  # which starts where the whole tensor does
        return rotated

    return run
