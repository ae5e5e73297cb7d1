"""A TPU multiplies in bfloat16 whatever the dtype, unless it is asked for several passes."""

from kernelmark.workloads import Case
from kernelmark_tpu.device import Jax

PRECISIONS = ("default", "highest")


def illegal_precision(case: Case, precision: str = "default") -> str | None:
    if precision not in PRECISIONS:
        return f"precision must be {' or '.join(PRECISIONS)}, not {precision!r}"
    return "precision=highest is for float32" if precision == "highest" and case.dtype != "float32" else None


def arithmetic(backend: Jax, precision: str) -> str | None:
    """What a `Plan` declares."""
    return "bfloat16" if backend.on_tpu and precision == "default" else None
