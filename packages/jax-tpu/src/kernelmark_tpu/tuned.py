"""`tuned`: the shared fast algorithms under `jax.jit`."""

from kernelmark.algorithms import tuned
from kernelmark.algorithms.plain import Framework, Function
from kernelmark.registry import Plan, kernel
from kernelmark.workloads import Case, DecayAttention, NewtonSchulz
from kernelmark_tpu.device import Jax
from kernelmark_tpu.xla import jitted


def _target(case: Case, backend: Jax) -> tuned.Target:
    """A TPU multiplies in bfloat16 by default, whatever the dtype. On a CPU, XLA widens float16."""
    return tuned.Target(accelerator=backend.on_tpu, coarse=backend.on_tpu or case.dtype == "bfloat16", block_height=1)


@kernel("newton-schulz", backend="jax-tpu", **tuned.options("newton-schulz", _target))
def newton_schulz(case: NewtonSchulz, backend: Jax, panel: int, schedule: str = "auto") -> Plan:
    backend.require(tuned.scratch_bytes(case, case.item_size))
    target = _target(case, backend)
    schedule = tuned.choose_schedule(case, target, panel, schedule)
    precision = "default" if tuned.keeps_dtype(schedule, target) else "highest"

    def build(framework: Framework) -> Function:
        return tuned.newton_schulz(case, framework, target, panel, schedule)

    plan = jitted(build, backend, precision)
    plan.details["schedule"] = schedule
    return plan


@kernel("decay-attention", backend="jax-tpu", **tuned.options("decay-attention", _target))
def decay_attention(case: DecayAttention, backend: Jax, chunk: int) -> Plan:
    backend.require(tuned.scratch_bytes(case, case.item_size, chunk))
    precision = "default" if chunk >= case.time else "highest"
    return jitted(lambda framework: tuned.decay_attention(case, framework, chunk), backend, precision)
