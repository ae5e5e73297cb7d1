"""What all our Triton launchers share: the card's abilities, the interpreter's limits, and TMA descriptors."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from kernelmark.errors import Unsupported
from kernelmark.workloads import Case

# Triton reads TRITON_INTERPRET when a kernel is defined, so a later change has no effect.
INTERPRETED: bool = triton.knobs.runtime.interpret
_INTERPRETER_FLOPS = 1e9

if INTERPRETED:
    from kernelmark_cuda.interpreter.repairs import repair

    repair()


@dataclass(frozen=True)
class Card:
    arch: int  # 80 for an A100, 90 for an H100
    processors: int  # streaming multiprocessors
    shared_memory: int  # the bytes that one block may use

    @property
    def tma(self) -> bool:
        return self.arch >= 90


@cache
def card(device: torch.device) -> Card:
    """The card behind a tensor's device. Raises `Unsupported` where Triton can't run our kernels."""
    if INTERPRETED:
        # An H100's code paths, with so few processors that a persistent kernel loops even on small input.
        return Card(arch=90, processors=3, shared_memory=232_448)
    if device.type not in ("cuda", "meta") or torch.version.hip:
        raise Unsupported(f"needs an NVIDIA GPU, not {device}; set TRITON_INTERPRET=1 to check it on the CPU")
    found = torch.cuda.get_device_properties(device)
    if found.major < 8:
        raise Unsupported(f"needs compute capability 8.0 or later; {found.name} has {found.major}.{found.minor}")
    return Card(10 * found.major + found.minor, found.multi_processor_count, found.shared_memory_per_block_optin)


def on(device: torch.device) -> AbstractContextManager[object]:
    """Triton launches on the current device, wherever its arguments are."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def admit(case: Case) -> None:
    """Decline what the interpreter can't run, or would take minutes over. A GPU is declined nothing."""
    if not INTERPRETED:
        return
    if triton.__version__.startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        raise Unsupported("Triton 3.6's interpreter needs NumPy below 2.4")
    if case.flops() > _INTERPRETER_FLOPS:
        raise Unsupported(f"too large for Triton's interpreter (over {_INTERPRETER_FLOPS / 1e9:g} GFLOP); needs a GPU")


def describable(tensor: torch.Tensor) -> bool:
    """Whether TMA can address a tensor: its rows are contiguous, and each starts on a 16-byte boundary."""
    *outer, inner = tensor.stride()
    size = tensor.element_size()
    aligned = tensor.data_ptr() % 16 == 0 and all(stride > 0 and stride * size % 16 == 0 for stride in outer)
    return inner == 1 and aligned and tensor.numel() > 0


def describer(tensor: torch.Tensor, block: Sequence[int]) -> Callable[[torch.Tensor], TensorDescriptor]:
    """A function that gives TMA descriptors with this describable tensor's layout, at another tensor's address.

    Loads past an edge give zeros, and stores there are dropped. A descriptor is made on the host and passed by value,
    so it needs no scratch memory and a CUDA graph can hold it.
    """
    checked = TensorDescriptor(tensor, list(tensor.shape), list(tensor.stride()), list(block))
    fields = vars(checked) | {"base": None}

    def describe(base: torch.Tensor) -> TensorDescriptor:
        descriptor = object.__new__(TensorDescriptor)  # the constructor would check the same layout again
        descriptor.__dict__ = fields.copy()
        descriptor.base = base
        return descriptor

    return describe
