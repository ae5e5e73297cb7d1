"""Use torch in a process that belongs to the caller, and leave it as it was."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from kernelmark.backends.torch.device import Torch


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
        modules = [function for function in functions if isinstance(function, torch.nn.Module)]
        undo.callback(_restore_buffers, [(b, b.clone()) for module in modules for b in module.buffers()])
        yield
