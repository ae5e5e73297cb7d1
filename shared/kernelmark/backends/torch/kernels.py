"""The kernels that every torch backend has."""

from kernelmark.algorithms import plain
from kernelmark.backends.torch import formulas, gpt2, tuned
from kernelmark.backends.torch.sdpa import known_fault, sdpa
from kernelmark.registry import FEATURES, kernel


def register(backend: str) -> None:
    for workload in plain.FORMULAS:
        kernel(workload, backend=backend, baseline=True, features=FEATURES)(formulas.eager)
        kernel(workload, backend=backend, features=FEATURES)(formulas.compiled)
    tuned.register(backend)
    kernel("attention", backend=backend, known_fault=known_fault)(sdpa)
    for set_up in (gpt2.eager, gpt2.compiled, gpt2.sdpa):
        kernel("gpt2-step", backend=backend, baseline=set_up is gpt2.eager)(set_up)
