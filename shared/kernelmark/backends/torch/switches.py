"""torch's global state: whatever one kernel can set that changes another's time or answer.

SDPA's order of priority is left out. torch itself sets it, once, at its first call on a GPU, and that must stay.
"""

from functools import cache, partial
from typing import Any

import torch

from kernelmark.backend import Switch

_SDPA_OPERATORS = ("flash", "mem_efficient", "math", "cudnn")
_ATTRIBUTES = (
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "cudnn.allow_tf32",
    "mkldnn.enabled",
    "cuda.matmul.allow_fp16_accumulation",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
)
# The newer way to ask for tf32. Setting the older way also sets these, so they are restored after it.
_FLOAT32_PRECISIONS = (
    ("generic", "all"),
    *((library, operation) for library in ("cuda", "mkldnn") for operation in ("all", "matmul", "conv")),
    ("cuda", "rnn"),
)


def _unless_mixed(switch: Switch) -> Switch:
    """The older way to ask for tf32 can't be read once the newer way contradicts it."""

    def read() -> Any:
        try:
            return switch.read()
        except RuntimeError:
            return None

    return Switch(read, switch.write)


def _attribute(path: str) -> Switch | None:
    """A setting under `torch.backends`, if this version of torch has it."""
    *owners, name = path.split(".")
    owner: Any = torch.backends
    for part in owners:
        owner = getattr(owner, part)
    switch = _unless_mixed(Switch(partial(getattr, owner, name), partial(setattr, owner, name)))
    try:
        switch.read()
    except (AttributeError, AssertionError):
        return None
    return switch


def _dtype(read: Any, write: Any) -> Switch:
    return Switch(lambda: str(read()).removeprefix("torch."), lambda name: write(getattr(torch, name)))


@cache
def switches() -> dict[str, Switch]:
    found = {
        "threads": Switch(torch.get_num_threads, torch.set_num_threads),
        "grad": Switch(torch.is_grad_enabled, torch.set_grad_enabled),
        "deterministic": Switch(torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        "default_dtype": _dtype(torch.get_default_dtype, torch.set_default_dtype),
        "float32_matmul_precision": _unless_mixed(
            Switch(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision)
        ),
    }
    for kind in ("cpu", "cuda", "mps"):
        found[f"autocast.{kind}"] = Switch(
            partial(torch.is_autocast_enabled, kind), partial(torch.set_autocast_enabled, kind)
        )
    for operator in _SDPA_OPERATORS:
        cuda = torch.backends.cuda  # these apply on every device
        found[f"sdpa.{operator}"] = Switch(
            getattr(cuda, f"{operator}_sdp_enabled"), getattr(cuda, f"enable_{operator}_sdp")
        )
    for path in _ATTRIBUTES:
        if switch := _attribute(path):
            found[path] = switch
    if hasattr(torch._C, "_get_fp32_precision_getter"):
        for key in _FLOAT32_PRECISIONS:
            found[f"fp32_precision.{'.'.join(key)}"] = Switch(
                partial(torch._C._get_fp32_precision_getter, *key), partial(torch._C._set_fp32_precision_setter, *key)
            )
    return found
