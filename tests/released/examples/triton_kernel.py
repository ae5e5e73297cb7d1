"""Your own Triton kernel, compared with Kernelmark's. Without a GPU both are checked in Triton's interpreter.

nox -s cuda -- gram --load examples/triton_kernel.py --kernel tiled --kernel triton --set rows=128 --set dtype=float16
nox -s cuda -- tune gram --load examples/triton_kernel.py --kernel tiled --set rows=4096 --set dtype=bfloat16
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

import kernelmark
from kernelmark.workloads import Gram
from kernelmark_cuda import launch


@triton.jit
def gram_tile(x, out, rows, cols, row_stride, col_stride, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    j = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, cols, DEPTH):
        k = start + tl.arange(0, DEPTH)
        a = tl.load(x + i * row_stride + k[None, :] * col_stride, (i < rows) & (k[None, :] < cols), 0.0)
        b = tl.load(x + j * row_stride + k[:, None] * col_stride, (j < rows) & (k[:, None] < cols), 0.0)
        total = tl.dot(a, b, total, input_precision="ieee")  # the default, tf32, would fail float32's check
    tl.store(out + i * rows + j, total, (i < rows) & (j < rows))


@kernelmark.kernel("gram", backend="torch-cuda", space={"block": [128, 64], "depth": [32, 64], "warps": [8, 4]})
def tiled(case: Gram, block: int, depth: int, warps: int) -> Callable[[torch.Tensor], torch.Tensor]:
    """Every tile of the product, with no use of its symmetry."""
    launch.admit(case)  # declines what the interpreter would get wrong, such as bfloat16
    if case.batch:
        raise kernelmark.Unsupported("it takes one matrix at a time")
    tiles = triton.cdiv(case.rows, block)

    def run(x: torch.Tensor) -> torch.Tensor:
        out = x.new_empty(case.output_shape)
        gram_tile[tiles, tiles](x, out, *x.shape, *x.stride(), block, depth, num_warps=warps, enable_fp_fusion=True)
        return out

    return run
