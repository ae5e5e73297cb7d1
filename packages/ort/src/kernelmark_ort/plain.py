"""The baselines: each workload's shared formula, traced into a graph of standard operators."""

from kernelmark.algorithms import plain
from kernelmark.registry import Plan, kernel
from kernelmark.workloads import Case
from kernelmark_ort import graph
from kernelmark_ort.binding import trace
from kernelmark_ort.device import Ort

FRAMEWORK = plain.Framework(
    xp=graph,
    constant=lambda array: array,
    cast=graph.Value.astype,
    softmax=graph.softmax,
    norm=graph.norm,
    add_product=graph.add_product,
)


def formula(case: Case, backend: Ort) -> Plan:
    backend.require(plain.scratch_bytes(case, backend.working_size(case)))
    return trace(plain.FORMULAS[case.workload](case, FRAMEWORK), case, backend)


for workload in plain.FORMULAS:
    kernel(workload, backend="ort", name="unfused" if workload == "attention" else "plain", baseline=True)(formula)
