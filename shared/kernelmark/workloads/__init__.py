"""Workloads are mathematics, with no device in them: a case, its seeded inputs, a float64 oracle and a cost."""

from pkgutil import resolve_name

from kernelmark.backend import Ecosystem
from kernelmark.workloads.attention import Attention
from kernelmark.workloads.case import Case
from kernelmark.workloads.decay_attention import DecayAttention
from kernelmark.workloads.gram import Gram
from kernelmark.workloads.newton_schulz import NewtonSchulz

__all__ = ["WORKLOADS", "Attention", "Case", "DecayAttention", "Gram", "NewtonSchulz", "workloads_of"]

WORKLOADS: dict[str, type[Case]] = {w.workload: w for w in (Gram, NewtonSchulz, Attention, DecayAttention)}


def workloads_of(ecosystem: Ecosystem) -> dict[str, type[Case]]:
    """The workloads that every backend has, and this one's own."""
    return WORKLOADS | {w.workload: w for w in map(resolve_name, ecosystem.workloads)}
