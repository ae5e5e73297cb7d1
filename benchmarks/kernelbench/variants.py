"""Wrong and honest kernels for any model. Each is made from the model alone."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch

Function = Callable[..., Any]
Variant = Callable[[Any], Function]


def _cast(value: Any, dtype: Any) -> Any:
    return value.to(dtype) if isinstance(value, torch.Tensor) and value.is_floating_point() else value


def computed_in(dtype: Any) -> Variant:
    def make(model: Any) -> Function:
        other = deepcopy(model).to(dtype)
        return lambda *inputs: _cast(other(*(_cast(x, dtype) for x in inputs)), inputs[0].dtype)

    return make


def without_onednn(model: Any) -> Function:
    """Products and convolutions then come from another library."""

    def run(*inputs: Any) -> Any:
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            return model(*inputs)

    return run


def zeros(model: Any) -> Function:
    return lambda *inputs: torch.zeros_like(model(*inputs))


def ignores_an_input(model: Any) -> Function:
    def run(first: Any, *rest: Any) -> Any:
        fixed = torch.rand(first.shape, generator=torch.Generator().manual_seed(0))
        return model(fixed.to(first.dtype), *rest)

    return run


def scaled(factor: float) -> Variant:
    def make(model: Any) -> Function:
        def run(*inputs: Any) -> Any:
            out = model(*inputs)
            return (out.double() * factor).to(out.dtype)

        return run

    return make


def last_row_missing(model: Any) -> Function:
    def run(*inputs: Any) -> Any:
        out = model(*inputs).contiguous().clone()
        rows = out.view(-1, out.shape[-1]) if out.ndim > 1 else out.view(-1)
        rows[-1] = 0
        return out

    return run


def last_input_column_dropped(model: Any) -> Function:
    def run(first: Any, *rest: Any) -> Any:
        first = first.clone()
        first[..., -1] = 0
        return model(first, *rest)

    return run


_IN_EITHER_DTYPE: dict[str, Variant] = {
    "zeros": zeros,
    "ignores an input": ignores_an_input,
    "5% too large": scaled(1.05),
    "last row missing": last_row_missing,
    "last input column dropped": last_input_column_dropped,
}
FAULTS: dict[str, dict[str, Variant]] = {
    "float32": _IN_EITHER_DTYPE | {"0.1% too large": scaled(1.001), "bfloat16 inside": computed_in(torch.bfloat16)},
    "bfloat16": _IN_EITHER_DTYPE,
}
HONEST: dict[str, dict[str, Variant]] = {
    "float32": {"wider type": computed_in(torch.float64), "another library": without_onednn},
    "bfloat16": {"wider type": computed_in(torch.float32), "another library": without_onednn},
}
