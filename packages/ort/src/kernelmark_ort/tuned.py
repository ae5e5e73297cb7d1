"""`tuned`: the shared fast algorithms, traced into a graph of standard operators."""

from kernelmark.algorithms import tuned
from kernelmark.registry import Plan, kernel
from kernelmark.workloads import Case, DecayAttention, NewtonSchulz
from kernelmark_ort.binding import trace
from kernelmark_ort.device import Ort
from kernelmark_ort.plain import FRAMEWORK


def _target(case: Case, backend: Ort) -> tuned.Target:
    """The CPU's product gives each thread half a block's rows, and two tiles are enough to keep it quick."""
    return tuned.Target(accelerator=backend.device.kind != "cpu", coarse=backend.working_size(case) < 4, block_height=2)


@kernel("newton-schulz", backend="ort", **tuned.options("newton-schulz", _target))
def newton_schulz(case: NewtonSchulz, backend: Ort, panel: int, schedule: str = "auto") -> Plan:
    backend.require(tuned.scratch_bytes(case, backend.working_size(case)))
    target = _target(case, backend)
    schedule = tuned.choose_schedule(case, target, panel, schedule)
    plan = trace(tuned.newton_schulz(case, FRAMEWORK, target, panel, schedule), case, backend)
    plan.details["schedule"] = schedule
    return plan


@kernel("decay-attention", backend="ort", **tuned.options("decay-attention", _target))
def decay_attention(case: DecayAttention, backend: Ort, chunk: int) -> Plan:
    backend.require(tuned.scratch_bytes(case, backend.working_size(case), chunk))
    return trace(tuned.decay_attention(case, FRAMEWORK, chunk), case, backend)
