"""Addresses in strided (batch, head, row, column) tensors, which may hold more than 2³¹ elements."""

import triton
import triton.language as tl


@triton.jit
def row_at(x: tl.tensor, strides: tl.tuple, batch: tl.tensor, head: tl.tensor, row: tl.tensor) -> tl.tensor:
    return x + (
        tl.cast(batch, tl.int64) * strides[0]
        + tl.cast(head, tl.int64) * strides[1]
        + tl.cast(row, tl.int64) * strides[2]
    )


@triton.jit
def load_rows(
    rows: tl.tensor, real: tl.tensor, stride: tl.tensor, start: tl.tensor, width: tl.tensor, COLUMNS: tl.constexpr
) -> tl.tensor:
    """`COLUMNS` columns from `start` on. Rows that aren't `real`, and columns past `width`, are unread zeros."""
    columns = start + tl.arange(0, COLUMNS)[None, :]
    return tl.load(rows + columns.to(tl.int64) * stride, real & (columns < width), 0.0)


@triton.jit
def load_keys(
    x: tl.tensor, strides: tl.tuple, batch: tl.tensor, head: tl.tensor, start: tl.tensor, end: tl.tensor,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TMA: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """A tile of keys or values. Rows from `end` on are zeros; under TMA, only those past the tensor's own end."""
    if TMA:
        tile = x.load([batch, head, start, 0]).reshape(ROWS, COLUMNS)
    else:
        offsets = tl.arange(0, ROWS)[:, None]
        rows = row_at(x, strides, batch, head, start) + offsets.to(tl.int64) * strides[2]
        tile = load_rows(rows, offsets < end - start, strides[3], 0, WIDTH, COLUMNS)
    return tile


@triton.jit
def store_rows(rows: tl.tensor, real: tl.tensor, start: tl.tensor, width: tl.tensor, tile: tl.tensor) -> None:
    """The reverse of `load_rows`, for contiguous rows."""
    columns = start + tl.arange(0, tile.shape[1])[None, :]
    tl.store(rows + columns, tile.to(rows.dtype.element_ty), real & (columns < width))


@triton.jit
def length_of(lengths: tl.tensor, batch: tl.tensor, kv_len: tl.tensor) -> tl.tensor:
    """A batch row's keys. The host can't check a length that is on the device, so it is clamped here."""
    if lengths is not None:
        kv_len = tl.maximum(tl.minimum(tl.load(lengths + batch), kv_len), 0).to(tl.int32)
    return kv_len
