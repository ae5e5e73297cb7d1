"""`tuned`: the shared fast algorithms, in eager torch."""

from dataclasses import replace

import torch

from kernelmark.algorithms import tuned
from kernelmark.algorithms.newton_schulz import Terms
from kernelmark.backend import Array
from kernelmark.backends.torch import formulas
from kernelmark.backends.torch.device import Torch
from kernelmark.registry import Plan, kernel
from kernelmark.workloads import Case, DecayAttention, NewtonSchulz


def _accumulate(total: Array, terms: Terms) -> Array:
    for weight, matrix in terms:
        total.add_(matrix, alpha=weight)
    return total


def _target(case: Case, backend: Torch) -> tuned.Target:
    return tuned.Target(accelerator=backend.device.kind != "cpu", coarse=case.dtype != "float32")


def newton_schulz(case: NewtonSchulz, backend: Torch, panel: int, schedule: str = "auto") -> Plan:
    backend.require(tuned.scratch_bytes(case, case.item_size))
    target = _target(case, backend)
    schedule = tuned.choose_schedule(case, target, panel, schedule)
    framework = replace(formulas.framework(backend.torch_device), accumulate=_accumulate, empty=torch.Tensor.new_empty)
    return Plan(tuned.newton_schulz(case, framework, target, panel, schedule), details={"schedule": schedule})


def decay_attention(case: DecayAttention, backend: Torch, chunk: int) -> Plan:
    backend.require(tuned.scratch_bytes(case, case.item_size, chunk))
    return Plan(tuned.decay_attention(case, formulas.framework(backend.torch_device), chunk))


def register(backend: str) -> None:
    for workload, set_up in (("newton-schulz", newton_schulz), ("decay-attention", decay_attention)):
        kernel(workload, backend=backend, **tuned.options(workload, _target))(set_up)
