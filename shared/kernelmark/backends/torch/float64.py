"""Make torch code compute in float64 without changing it.

A reference may close over weights, or call `.float()`. So every tensor and every dtype that reaches a torch function
is widened on its way in.
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from kernelmark.backends.torch.holdings import held_modules

_CASTS = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)
# A cast to FP8 is left alone, since it is the very point of an operation that quantises.
_WORKING_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


class _Widen(TorchFunctionMode):
    def __init__(self, on_host: bool) -> None:
        super().__init__()
        self._device = "cpu" if on_host else None
        # A weight has one stand-in, which takes its gradient and its updates. The original is kept for its id.
        self._stand_ins: dict[int, tuple[Any, Any]] = {}

    def _tensor(self, tensor: Any) -> Any:
        dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
        if tensor.dtype == dtype and self._device in (None, tensor.device.type):
            return tensor
        if not tensor.is_leaf:
            return tensor.to(self._device).to(dtype)
        if id(tensor) not in self._stand_ins:
            stand_in = tensor.detach().to(self._device).to(dtype).requires_grad_(tensor.requires_grad)
            self._stand_ins[id(tensor)] = (tensor, stand_in)
        return self._stand_ins[id(tensor)][1]

    def _widened(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, torch.dtype) and value in _WORKING_DTYPES:
            return torch.float64
        if isinstance(value, torch.device) and self._device:
            return torch.device(self._device)
        return value

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_dtype_of_fp8(function, args):
            return function(*args)
        args, kwargs = tree_map(self._widened, (args, kwargs or {}))
        return (torch.Tensor.double if function in _CASTS else function)(*args, **kwargs)


def _is_dtype_of_fp8(function: Any, args: Any) -> bool:
    return function == torch.Tensor.dtype.__get__ and args[0].dtype.itemsize == 1


def running_eagerly() -> AbstractContextManager[Any]:
    """A mode can't see into compiled code."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


@contextmanager
def computing_in_float64(on_host: bool) -> Iterator[None]:
    """`on_host` also moves every tensor to the CPU, for a device that has no float64."""
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        stack.enter_context(running_eagerly())
        stack.enter_context(_Widen(on_host))
        yield


@contextmanager
def keeping_attributes(function: Any) -> Iterator[None]:
    """A module may keep a result for its next call, such as a hidden state. It must not be left with a float64 one."""
    modules = [module for root in held_modules(function) for module in root.modules()]
    saved = [(held, dict(held)) for module in modules for held in (vars(module), module._buffers)]
    try:
        yield
    finally:
        for held, before in saved:
            held.clear()
            held.update(before)
