"""Divide by the Frobenius norm in two launches, which also cast, transpose and pad. Sums have a fixed order."""

import torch
import triton
import triton.language as tl

from kernelmark.workloads.newton_schulz import EPSILON
from kernelmark_cuda import launch
from kernelmark_cuda.muon.product import chaining
from kernelmark_cuda.muon.product_kernel import await_inputs, load, store, strides_of
from kernelmark_cuda.muon.tiles import ceil_div

_BLOCK = tl.constexpr(64)
_MOST_PARTS = tl.constexpr(1024)  # programs that share a matrix


@triton.jit(do_not_specialize=["parts"])
def _sum_squares(
    g: tl.tensor, strides: tl.tuple, rows: tl.tensor, cols: tl.tensor, sums: tl.tensor, parts: tl.tensor,
) -> None:  # fmt: skip
    matrix, across = tl.program_id(0) // parts, tl.cdiv(cols, _BLOCK)
    total = tl.zeros((_BLOCK, _BLOCK), tl.float32)
    for block in range(tl.program_id(0) % parts, tl.cdiv(rows, _BLOCK) * across, parts):
        top, left = block // across * _BLOCK, block % across * _BLOCK
        values = load(g, strides, matrix, top, left, rows, cols, _BLOCK, _BLOCK, "pointers").to(tl.float32)
        total += values * values
    tl.store(sums + tl.program_id(0), tl.sum(total))


@triton.jit(do_not_specialize=["parts"])
def _divide(
    g: tl.tensor, strides: tl.tuple, rows: tl.tensor, cols: tl.tensor, sums: tl.tensor, parts: tl.tensor, x: tl.tensor,
    x_strides: tl.tuple, x_rows: tl.tensor, x_cols: tl.tensor, scale: tl.tensor, epsilon: tl.tensor,
    CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs(CHAINED)
    matrix, across = tl.program_id(0) // parts, tl.cdiv(cols, _BLOCK)
    part = tl.arange(0, _MOST_PARTS)
    factor = scale / (tl.sqrt(tl.sum(tl.load(sums + matrix * parts + part, part < parts, 0.0))) + epsilon)
    for block in range(tl.program_id(0) % parts, tl.cdiv(rows, _BLOCK) * across, parts):
        top, left = block // across * _BLOCK, block % across * _BLOCK
        values = load(g, strides, matrix, top, left, rows, cols, _BLOCK, _BLOCK, "pointers").to(tl.float32)
        store(x, x_strides, matrix, top, left, x_rows, x_cols, values * factor, False)


def normalise(g: torch.Tensor, x: torch.Tensor, scale: float) -> None:
    """Write scale · g / (‖g‖ + ε) for each matrix of a stack. If x is the padded size, its margin becomes zero."""
    card = launch.card(g.device)
    batch, rows, cols = g.shape
    blocks = ceil_div(rows, _BLOCK.value) * ceil_div(cols, _BLOCK.value)
    parts = min(blocks, ceil_div(4 * card.processors, batch), _MOST_PARTS.value)
    sums = torch.empty(batch * parts, dtype=torch.float32, device=g.device)
    source = (g, strides_of(g), rows, cols, sums, parts)
    options = {"num_warps": 8, "enable_fp_fusion": True}
    _sum_squares[(batch * parts,)](*source, **options)
    target = (x, strides_of(x), *x.shape[1:])
    _divide[(batch * parts,)](*source, *target, scale, EPSILON, **options, **chaining(card, True))
