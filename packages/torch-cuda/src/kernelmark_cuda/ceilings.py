"""What this very card can do: its best rate on a large product in each precision, and on a large copy."""

from functools import partial

import torch

from kernelmark.backend import Call, Job
from kernelmark_cuda.timers import Stopwatch

_COPIED_BYTES = 2**29


def _best_seconds(call: Call) -> float:
    stopwatch = Stopwatch()
    return 1e-9 * min(stopwatch.by_events(Job(call)) for _ in range(8))


def _product_rate(precision: str) -> float:
    size = 4096 if precision == "float32" else 8192  # without tensor cores, the smaller one fills any card
    dtype = torch.float32 if precision == "tf32" else getattr(torch, precision)
    a, b, out = torch.randn(3, size, size, dtype=dtype, device="cuda")
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    try:
        return 2 * size**3 / _best_seconds(partial(torch.mm, a, b.mT, out=out))
    finally:
        torch.set_float32_matmul_precision(before)


def _copy_rate() -> float:
    source, target = torch.randn(2, _COPIED_BYTES // 4, device="cuda")
    return 2 * _COPIED_BYTES / _best_seconds(partial(target.copy_, source))


def ceilings() -> tuple[dict[str, float], float]:
    """FLOPs a second by precision, and bytes a second."""
    ampere = torch.cuda.get_device_capability() >= (8, 0)
    precisions = ["float32", "float16", *(["bfloat16", "tf32"] if ampere else [])]
    try:
        return {precision: _product_rate(precision) for precision in precisions}, _copy_rate()
    finally:
        torch.cuda.empty_cache()
