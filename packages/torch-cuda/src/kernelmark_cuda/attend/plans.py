"""Short kernels finish sooner than Python can plan them, so a call is checked and planned only once."""

from collections.abc import Callable, Hashable, Sequence

import torch

Run = Callable[..., torch.Tensor]

_MOST_PLANS = 1024
_plans: dict[Hashable, Run] = {}


def planned(prepare: Callable[..., Run], tensors: Sequence[torch.Tensor | None], *options: Hashable) -> torch.Tensor:
    """`prepare(*tensors, *options)(*tensors)`, prepared once for all tensors that Triton would treat alike."""
    if torch.compiler.is_compiling():
        return torch.compiler.disable(planned)(prepare, tensors, *options)
    layouts = [x if x is None else (x.shape, x.stride(), x.dtype, x.device, x.data_ptr() % 16) for x in tensors]
    key = (prepare, options, *layouts)
    if (run := _plans.get(key)) is None:
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        run = _plans[key] = prepare(*tensors, *options)
    return run(*tensors)
