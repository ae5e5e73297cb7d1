"""A backend for arrays that the caller has already made. It must disturb nothing in the caller's process."""

import os
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np

from kernelmark.backend import Settings, find_ecosystem
from kernelmark.backends.numpy.device import NumPy
from kernelmark.backends.reference import ReferenceBackend
from kernelmark.errors import UsageError
from kernelmark.operations.nesting import leaves
from kernelmark.run.backend_choice import USUAL_TORCH_BACKEND


class Borrowed(NamedTuple):
    name: str  # as the rows record it
    backend: ReferenceBackend


def _arrays(args: Sequence[Any], module: str, kind: str) -> list[Any]:
    """A framework that was never imported made none of them."""
    if module not in sys.modules:
        return []
    return [leaf for leaf in leaves(args) if isinstance(leaf, getattr(sys.modules[module], kind))]


@contextmanager
def borrowed_backend(args: Sequence[Any], functions: Sequence[Callable[..., Any] | None]) -> Iterator[Borrowed]:
    """The backend for these arguments. Afterwards the process is as it was, whatever the functions did."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(NumPy.restore_state, NumPy.save_state())
        if tensors := _arrays(args, "torch", "Tensor"):
            borrowed = _torch(tensors, args, functions, undo)
        elif arrays := _arrays(args, "jax", "Array"):
            borrowed = _jax(arrays, undo)
        else:
            borrowed = Borrowed("numpy", NumPy(Settings()))
        borrowed.backend.owns_process = False
        yield borrowed


def _torch(tensors: list[Any], args: Sequence[Any], functions: Sequence[Any], undo: ExitStack) -> Borrowed:
    from kernelmark.backends.torch import borrowing
    from kernelmark.backends.torch.device import Cpu

    # A tensor on the CPU beside others on a GPU, such as a list of lengths, is passed on as it is.
    device = next((tensor.device for tensor in tensors if tensor.device.type != "cpu"), tensors[0].device)
    if device.type not in ("cpu", "cuda", "mps"):
        raise UsageError(f"Kernelmark has no backend for tensors on {device}")
    undo.enter_context(borrowing.leaving_no_trace(device, [functions, args]))
    undo.enter_context(borrowing.varying_fresh_weights(functions))
    # Triton's interpreter has faults of its own, which the CUDA backend mends.
    interpreting = os.environ.get("TRITON_INTERPRET") == "1" and "triton" in sys.modules
    if device.type == "cpu" and not interpreting:
        name, backend = USUAL_TORCH_BACKEND, Cpu(Settings())
    else:
        name = "torch-mps" if device.type == "mps" else "torch-cuda"
        backend = resolve_name(find_ecosystem(name).backend)(Settings(device=str(device)))
    return Borrowed(name, backend)


def _jax(arrays: list[Any], undo: ExitStack) -> Borrowed:
    from kernelmark.backends.jax.device import OneDevice

    devices = {device for array in arrays for device in array.devices()}
    if len(devices) > 1:
        raise UsageError("the arrays lie on several devices; put them on one, or write a @kernelmark.workload")
    undo.callback(OneDevice.restore_state, OneDevice.save_state())
    return Borrowed("jax-tpu", OneDevice(devices.pop()))
