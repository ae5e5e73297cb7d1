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
from kernelmark.registry import Plan, kernel
from kernelmark.workloads import Attention, Case, DecayAttention
from kernelmark_cuda.attend import chunking, tiling
from kernelmark_cuda.attend.library import MASK_OPTIONS, attention, decay_attention


def _launch() -> ModuleType:
    if not find_spec("triton"):
        raise Unsupported("Triton is not installed; on Linux, `pip install triton`")
    from kernelmark_cuda import launch

    return launch


def _tuning(cutting: ModuleType) -> dict[str, Any]:
    """The hooks of a kernel whose options `cutting` checks, fills in and varies."""

    def illegal(case: Case, backend: Torch, **config: Any) -> str | None:
        try:
            cutting.choose(case, _launch().card(backend.torch_device), **config)
        except UsageError as error:
            return str(error)
        return None

    def values(name: str, case: Case, backend: Torch, **settled: Any) -> list[Any]:
        settled = {} if illegal(case, backend, **settled) else settled  # it is refused once it is complete
        return cutting.alternatives(case, _launch().card(backend.torch_device), name, **settled)

    def naming_every_option(hook: Any) -> Any:
        """The registry gives a hook only the options that its signature names."""
        names = ("case", "backend", *cutting.LEGAL)
        hook.__signature__ = Signature([Parameter(name, Parameter.KEYWORD_ONLY) for name in names])
        return hook

    space = {name: naming_every_option(partial(values, name)) for name in cutting.LEGAL}
    return {"space": space, "illegal": naming_every_option(illegal)}


def _plan(case: Case, function: Callable[..., torch.Tensor]) -> Plan:
    launch = _launch()
    launch.admit(case)
    return Plan(function, interpreted=launch.INTERPRETED)


@kernel("attention", backend="torch-cuda", name="triton", features=(), **_tuning(tiling))
def triton_attention(case: Attention, backend: Torch, **config: Any) -> Plan:
    params = {name: value for name, value in case.params.items() if name in ("mask", "scale", "rotary", *MASK_OPTIONS)}
    lengths = case.kv_lens and torch.tensor(case.kv_lens, dtype=torch.int32, device=backend.torch_device)
    return _plan(case, partial(attention, kv_lens=lengths, **params, **config))


@kernel("decay-attention", backend="torch-cuda", name="triton", **_tuning(chunking))
def triton_decay_attention(case: DecayAttention, **config: Any) -> Plan:
    return _plan(case, partial(decay_attention, **config))
