"""Use torch in a process that belongs to the caller, and leave it as it was."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from kernelmark.backends.torch.device import Torch
from kernelmark.backends.torch.holdings import held_modules
from kernelmark.backends.torch.weights import parameters


def _restore_buffers(saved: list[tuple[Any, Any]]) -> None:
    with torch.no_grad():
        for buffer, values in saved:
            if not torch.equal(buffer, values):
                buffer.copy_(values)


def _restore_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved.items() - os.environ.items())


@contextmanager
def leaving_no_trace(device: Any, functions: Sequence[Any]) -> Iterator[None]:
    with ExitStack() as undo:
        undo.callback(Torch.restore_state, Torch.save_state())
        undo.callback(_restore_environment, dict(os.environ))  # opening the backend sets Triton's variables
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if device.type in ("cuda", "mps"):
            module = torch.get_device_module(device)
            undo.callback(module.set_rng_state, module.get_rng_state(device), device)
        if device.type == "cuda":
            undo.enter_context(torch.cuda.device(device))
        # In training mode, every call of a module moves its running statistics.
        buffers = [buffer for module in held_modules(functions) for buffer in module.buffers()]
        undo.callback(_restore_buffers, [(buffer, buffer.clone()) for buffer in buffers if not is_lazy(buffer)])
        yield


def _overwrite(weight: Any, values: Any) -> None:
    """Through `.data`, so that a graph which the caller has yet to differentiate stays valid."""
    with torch.inference_mode():
        weight.data.copy_(values)
    torch.clear_autocast_cache()


def _is_fresh(weight: Any) -> bool:
    if is_lazy(weight) or not weight.is_floating_point() or weight.itemsize < 2 or weight.numel() < 2:
        return False
    return bool(weight.min() == weight.max())


@contextmanager
def varying_fresh_weights(functions: Sequence[Any]) -> Iterator[None]:
    """Meanwhile, weights that hold one value throughout get many.

    A new norm's scale is 1 and its bias 0, so a kernel that ignored them would pass. This needs modules with weights
    of the same names, since any other function may hold a copy that we can't reach.
    """
    held = [parameters(function) if isinstance(function, torch.nn.Module) else {} for function in functions]
    alike = all(own.keys() == held[0].keys() for own in held)
    generator = torch.Generator().manual_seed(0)
    with ExitStack() as undo:
        for name, first in held[0].items() if alike else ():
            twins = [own[name] for own in held]
            if not all(_is_fresh(twin) and twin.dtype == first.dtype and torch.equal(twin, first) for twin in twins):
                continue
            before = first.detach().clone()
            spread = before.abs().max().item() or first[0].numel() ** -0.5  # a zero matrix gets a layer's usual scale
            noise = spread * (torch.rand(first.shape, generator=generator, device="cpu") - 0.5)
            for twin in twins:
                undo.callback(_overwrite, twin, before)
                _overwrite(twin, before + noise.to(before))
        yield
