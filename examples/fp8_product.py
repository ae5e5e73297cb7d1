"""An FP8 product with a scale for each row and each column. Inputs may have dtypes and distributions of their own.

kernelmark run --load examples/fp8_product.py --set dtype=bfloat16
"""

import torch

import kernelmark
from kernelmark import Input


@kernelmark.workload(
    inputs={
        "a": Input("m k", dtype="float8_e4m3fn"),
        "b": Input("n k", dtype="float8_e4m3fn"),
        "row_scales": Input("m 1", dtype="float32", values="positive"),
        "column_scales": Input("1 n", dtype="float32", values="positive"),
        "bias": "n",
    },
    sizes={"m": 128, "n": 256, "k": 512, "dtype": "bfloat16"},
    flops=lambda case: 2 * case.m * case.n * case.k,
    backend="torch",
)
def fp8_product(a, b, row_scales, column_scales, bias):
    """(a bᵀ) · scales + bias, in the bias's dtype"""
    return ((a.float() @ b.float().T) * row_scales * column_scales + bias).to(bias.dtype)


@kernelmark.kernel("fp8_product", backend="torch")
def scaled_mm(case):
    if case.k % 16 or case.n % 16:
        raise kernelmark.Unsupported("k and n must be multiples of 16")

    def run(a, b, row_scales, column_scales, bias):
        return torch._scaled_mm(a, b.T, row_scales, column_scales, bias, out_dtype=bias.dtype)

    return run
