"""The `triton` kernels: the library functions, called as a user would call them."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from inspect import Parameter, Signature
from types import ModuleType
from typing import Any

import torch

from kernelmark.backends.torch.device import Torch
from kernelmark.errors import Unsupported, UsageError
from kernelmark.registry import Plan, Space, kernel
from kernelmark.workloads import Attention, Case, DecayAttention
from kernelmark_cuda.attend import chunking, tiling
from kernelmark_cuda.attend.library import MASK_OPTIONS, attention, decay_attention


def _launch() -> ModuleType:
    if not find_spec("triton"):
        raise Unsupported("Triton is not installed; on Linux, `pip install triton`")
    from kernelmark_cuda import launch

    return launch


def _space(cutting: ModuleType) -> Space:
    """An axis for each option, whose values suit the case, the card, and whichever options are settled."""

    def axis(name: str) -> Callable[..., list[Any]]:
        def values(case: Case, backend: Torch, **settled: Any) -> list[Any]:
            try:
                return cutting.alternatives(case, _launch().card(backend.torch_device), name, **settled)
            except UsageError as error:
                raise Unsupported(str(error)) from error

        # An axis is given only the options that it names.
        named = [Parameter(option, Parameter.KEYWORD_ONLY) for option in ("case", "backend", *cutting.LEGAL)]
        values.__signature__ = Signature(named)  # type: ignore[attr-defined]
        return values

    return {name: axis(name) for name in cutting.LEGAL}


def _plan(case: Case, function: Callable[..., torch.Tensor]) -> Plan:
    launch = _launch()
    launch.admit(case)
    return Plan(function, interpreted=launch.INTERPRETED)


@kernel("attention", backend="torch-cuda", name="triton", space=_space(tiling))
def triton_attention(case: Attention, backend: Torch, **config: Any) -> Plan:
    params = {name: value for name, value in case.params.items() if name in ("mask", "scale", "rotary", *MASK_OPTIONS)}
    lengths = case.kv_lens and torch.tensor(case.kv_lens, dtype=torch.int32, device=backend.torch_device)
    return _plan(case, partial(attention, kv_lens=lengths, **params, **config))


@kernel("decay-attention", backend="torch-cuda", name="triton", space=_space(chunking))
def triton_decay_attention(case: DecayAttention, **config: Any) -> Plan:
    return _plan(case, partial(decay_attention, **config))
