"""Your own operation: RMSNorm, with a Triton kernel and its gradient. Without a GPU, Triton's interpreter checks it.

kernelmark run --load examples/rmsnorm.py --set rows=64 --set dtype=bfloat16 --set backward=true
"""

import torch
import triton
import triton.language as tl

import kernelmark

EPSILON = 1e-6


@kernelmark.workload(inputs={"x": "rows cols", "w": "cols"}, sizes={"rows": [64, 4096], "cols": 768}, backend="torch")
def rmsnorm(x, w):
    """x, w → x / rms(x) · w"""
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + EPSILON) * w


@triton.jit
def forward_row(x, w, out, scales, cols, epsilon, BLOCK: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * cols + col, col < cols, 0.0).to(tl.float32)
    weights = tl.load(w + col, col < cols, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / cols + epsilon)
    tl.store(scales + row, scale)
    tl.store(out + row * cols + col, values * scale * weights, col < cols)


@triton.jit
def backward_row(x, w, scales, d_out, d_x, d_w_terms, cols, BLOCK: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, BLOCK)
    scale = tl.load(scales + row)
    normalised = tl.load(x + row * cols + col, col < cols, 0.0).to(tl.float32) * scale
    incoming = tl.load(d_out + row * cols + col, col < cols, 0.0).to(tl.float32)
    weighted = incoming * tl.load(w + col, col < cols, 0.0).to(tl.float32)
    along = tl.sum(weighted * normalised) / cols
    tl.store(d_x + row * cols + col, (weighted - along * normalised) * scale, col < cols)
    tl.store(d_w_terms + row * cols + col, incoming * normalised, col < cols)


class FusedRmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, w):
        rows, cols = x.shape
        out, scales = torch.empty_like(x), x.new_empty(rows, dtype=torch.float32)
        forward_row[(rows,)](x, w, out, scales, cols, EPSILON, triton.next_power_of_2(cols))
        context.save_for_backward(x, w, scales)
        return out

    @staticmethod
    def backward(context, d_out):
        x, w, scales = context.saved_tensors
        rows, cols = x.shape
        d_x, d_w_terms = torch.empty_like(x), torch.empty_like(x, dtype=torch.float32)
        backward_row[(rows,)](x, w, scales, d_out.contiguous(), d_x, d_w_terms, cols, triton.next_power_of_2(cols))
        return d_x, d_w_terms.sum(0).to(w.dtype)


@kernelmark.kernel("rmsnorm", backend="torch-cuda")
def fused(case):
    return FusedRmsNorm.apply
