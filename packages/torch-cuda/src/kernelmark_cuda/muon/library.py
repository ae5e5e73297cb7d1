"""The public functions: check the arguments, and hand stacks of matrices to the kernels.

Under `torch.compile` each is one opaque operator. Triton is imported on first use, since a worker may lack it.
"""

import torch

from kernelmark_cuda.muon.replay import Graphs

_PRODUCT_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_graphs = Graphs()


def _require_matrices(name: str, x: torch.Tensor) -> None:
    if not isinstance(x, torch.Tensor) or not x.is_floating_point():
        raise TypeError(f"{name} must be a floating-point tensor, not {getattr(x, 'dtype', type(x).__name__)}")
    if x.ndim < 2:
        raise ValueError(f"{name} must be a matrix or a stack of matrices, not of shape {tuple(x.shape)}")


def _gram(x: torch.Tensor, out: torch.Tensor) -> None:
    from kernelmark_cuda.muon.product import gram, stack

    if x.numel() == 0:
        out.zero_()
        return
    shared = x.untyped_storage().data_ptr() == out.untyped_storage().data_ptr()
    direct = not shared and (out.is_contiguous() or (out.ndim <= 3 and 0 not in out.stride()))
    result = out if direct else out.new_empty(out.shape)
    gram(stack(x), stack(result))
    if not direct:
        out.copy_(result)


def _newton_schulz(g: torch.Tensor, steps: int, graph: bool) -> torch.Tensor:
    from kernelmark_cuda.muon.newton_schulz import orthogonalise
    from kernelmark_cuda.muon.product import stack

    out = g.new_empty(g.shape, dtype=torch.bfloat16)
    if g.dtype.itemsize == 1:  # not every card reads every 8-bit format
        g = g.float()
    if g.numel():
        orthogonalise(stack(g), stack(out), steps, graphs=_graphs if graph else None)
    return out


_gram_op = torch.library.custom_op("kernelmark::gram", _gram, mutates_args=["out"])
# Its own graphs keep buffers between calls, which Inductor's graphs would mistake for theirs.
_newton_schulz_op = torch.library.custom_op(
    "kernelmark::newton_schulz", _newton_schulz, mutates_args=[], tags=[torch.Tag.cudagraph_unsafe]
)
_newton_schulz_op.register_fake(lambda g, steps, graph: g.new_empty(g.shape, dtype=torch.bfloat16))


def matmul_transpose_assign(x: torch.Tensor, out: torch.Tensor) -> None:
    """Write `x @ x.mT` into `out`, which may have any strides and may overlap x. No gradient flows."""
    _require_matrices("x", x)
    _require_matrices("out", out)
    if x.dtype not in _PRODUCT_DTYPES:
        raise TypeError(f"x must be bfloat16, float16 or float32, not {x.dtype}")
    shape = (*x.shape[:-1], x.shape[-2])
    if out.shape != shape or out.dtype != x.dtype or out.device != x.device:
        wanted, given = f"{shape}, {x.dtype}, on {x.device}", f"{tuple(out.shape)}, {out.dtype}, on {out.device}"
        raise ValueError(f"out must be {wanted}; it is {given}")
    if torch.compiler.is_compiling():
        _gram_op(x.detach(), out.detach())
    else:  # the dispatcher would take longer than a small product
        _gram(x.detach(), out.detach())
        torch.autograd.graph.increment_version(out)


def matmul_transpose(x: torch.Tensor) -> torch.Tensor:
    """`x @ x.mT` for half the arithmetic, of a matrix or a stack of them. No gradient flows."""
    _require_matrices("x", x)
    out = x.new_empty(*x.shape[:-1], x.shape[-2])
    matmul_transpose_assign(x, out)
    return out


def fast_newtonschulz(g: torch.Tensor, steps: int = 5, *, graph: bool = True) -> torch.Tensor:
    """Muon's orthogonalisation of a matrix or a stack of them, as a new contiguous bfloat16 tensor.

    Small shapes are replayed as CUDA graphs, which keep their buffers; `graph=False` keeps nothing.
    """
    _require_matrices("g", g)
    if not isinstance(steps, int) or steps < 0:
        raise ValueError(f"steps must be a whole number, not {steps!r}")
    return (_newton_schulz_op if torch.compiler.is_compiling() else _newton_schulz)(g.detach(), steps, graph)
