"""Short kernels finish sooner than Python can plan them, so a call is checked and planned only once."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

Run = Callable[..., Any]

_MOST_PLANS = 4096
_plans: dict[Hashable, Run] = {}


def require_memory(x: torch.Tensor) -> None:
    """Refuse a subclass that wraps other tensors, as a DTensor does. Triton would launch with its null pointer."""
    if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(
            f"a {type(x).__name__} has no memory of its own for a kernel to use; pass a plain tensor, such as a "
            "DTensor's .full_tensor(), or its .to_local() where each rank holds whole matrices"
        )


def planned(prepare: Callable[..., Run], tensors: Sequence[torch.Tensor | None], *options: Hashable) -> Any:
    """`prepare(*tensors, *options)(*tensors)`, prepared once for all tensors that Triton would treat alike.

    A plan is kept, so it must not hold on to the tensors that it was made from.
    """
    if torch.compiler.is_compiling():
        return torch.compiler.disable(planned)(prepare, tensors, *options)
    parts: list[Any] = [prepare, options]
    for x in tensors:
        parts.append(x if x is None else (type(x), x.shape, x.stride(), x.dtype, x.device, x.data_ptr() % 16))
    key = tuple(parts)
    if (run := _plans.get(key)) is None:
        for x in tensors:
            if x is not None:
                require_memory(x)
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        run = _plans[key] = prepare(*tensors, *options)
    return run(*tensors)
