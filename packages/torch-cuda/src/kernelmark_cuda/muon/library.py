"""The public functions: check the arguments, and hand stacks of matrices to the kernels.

Each also takes flash-muon's names for its arguments: `d_in`, `d_out` and `G`.
Under `torch.compile` each is one opaque operator. Triton is imported on first use, since a worker may lack it.
"""

import torch

from kernelmark_cuda.muon.replay import Graphs
from kernelmark_cuda.plans import Run, planned, require_memory

_PRODUCT_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_graphs = Graphs()


def _matrices(name: str, x: torch.Tensor | None, alias: str, aliased: torch.Tensor | None) -> torch.Tensor:
    """An argument that may be given under our name for it, or under flash-muon's."""
    if aliased is not None:
        if x is not None:
            raise TypeError(f"{name} and {alias} are two names for one argument; give only one")
        name, x = alias, aliased
    if not isinstance(x, torch.Tensor) or not x.is_floating_point():
        raise TypeError(f"{name} must be a floating-point tensor, not {getattr(x, 'dtype', type(x).__name__)}")
    if x.ndim < 2:
        raise ValueError(f"{name} must be a matrix or a stack of matrices, not of shape {tuple(x.shape)}")
    return x


def _product_shape(x: torch.Tensor) -> tuple[int, ...]:
    if x.dtype not in _PRODUCT_DTYPES:
        raise TypeError(f"x must be bfloat16, float16 or float32, not {x.dtype}")
    return (*x.shape[:-1], x.shape[-2])


def _require_room(x: torch.Tensor, out: torch.Tensor) -> None:
    shape = _product_shape(x)
    if out.shape != shape or out.dtype != x.dtype or out.device != x.device:
        wanted, given = f"{shape}, {x.dtype}, on {x.device}", f"{tuple(out.shape)}, {out.dtype}, on {out.device}"
        raise ValueError(f"out must be {wanted}; it is {given}")


def _plan_new(x: torch.Tensor) -> Run:
    from kernelmark_cuda.muon.product import prepare_new_gram

    shape = _product_shape(x)
    if x.numel() == 0:
        return lambda x: x.new_zeros(shape)
    return prepare_new_gram(x)[0]


def _through_a_copy(x: torch.Tensor, out: torch.Tensor) -> None:
    out.detach().copy_(planned(_plan_new, (x,)))


def _plan_assign(x: torch.Tensor, out: torch.Tensor) -> Run:
    from kernelmark_cuda.muon.product import prepare_gram

    _require_room(x, out)
    one_stack = out.is_contiguous() or (out.ndim <= 3 and 0 not in out.stride())
    if x.numel() == 0 or not one_stack:
        return _through_a_copy
    write, _ = prepare_gram(x, out)

    def run(x: torch.Tensor, out: torch.Tensor) -> None:
        if x.untyped_storage().data_ptr() == out.untyped_storage().data_ptr():  # they may overlap
            _through_a_copy(x, out)
        else:
            write(x, out)

    return run


def _gram(x: torch.Tensor, out: torch.Tensor) -> None:
    planned(_plan_assign, (x, out))


def _newton_schulz(g: torch.Tensor, steps: int, graph: bool) -> torch.Tensor:
    from kernelmark_cuda.muon.newton_schulz import orthogonalise
    from kernelmark_cuda.muon.product import stack

    require_memory(g)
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


def matmul_transpose_assign(
    x: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
    *,
    d_in: torch.Tensor | None = None,
    d_out: torch.Tensor | None = None,
) -> None:
    """Write `x @ x.mT` into `out`, which may have any strides and may overlap x. No gradient flows."""
    x, out = _matrices("x", x, "d_in", d_in), _matrices("out", out, "d_out", d_out)
    if torch.compiler.is_compiling():
        _require_room(x, out)
        _gram_op(x.detach(), out.detach())
    else:  # the dispatcher would take longer than a small product
        _gram(x, out)
        torch.autograd.graph.increment_version(out)


def matmul_transpose(x: torch.Tensor | None = None, *, d_in: torch.Tensor | None = None) -> torch.Tensor:
    """`x @ x.mT` for half the arithmetic, of a matrix or a stack of them. No gradient flows."""
    x = _matrices("x", x, "d_in", d_in)
    if not torch.compiler.is_compiling():
        return planned(_plan_new, (x,))
    out = x.new_empty(_product_shape(x))
    _gram_op(x.detach(), out)
    return out


def fast_newtonschulz(
    g: torch.Tensor | None = None, steps: int = 5, *, graph: bool = True, G: torch.Tensor | None = None
) -> torch.Tensor:
    """Muon's orthogonalisation of a matrix or a stack of them, as a new contiguous bfloat16 tensor.

    Small shapes are replayed as CUDA graphs, which keep their buffers; `graph=False` keeps nothing.
    """
    g = _matrices("g", g, "G", G)
    if not isinstance(steps, int) or steps < 0:
        raise ValueError(f"steps must be a whole number, not {steps!r}")
    return (_newton_schulz_op if torch.compiler.is_compiling() else _newton_schulz)(g.detach(), steps, graph)
