"""An NVIDIA card's clocks and throttling, where nvidia-ml-py is installed. What can't be read is left out."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

# NVML's reasons for lowering the clocks under load. Being idle, and clocks that the user has fixed, are not among them.
_REASONS = {0x04: "power cap", 0x08: "hardware slowdown", 0x20: "thermal", 0x40: "thermal", 0x80: "power brake"}
_SM_CLOCK, _MEMORY_CLOCK = 1, 2


class Monitor:
    def __init__(self, uuid: str) -> None:
        self._nvml = import_module("pynvml") if find_spec("pynvml") else None
        self._ask("nvmlInit")
        self._card = self._ask("nvmlDeviceGetHandleByUUID", uuid)  # NVML's numbering ignores CUDA_VISIBLE_DEVICES
        self._clocks: list[int] = []
        self._reasons: list[int] = []

    def _ask(self, function: str, *arguments: Any) -> Any:
        if self._nvml is None or not hasattr(self._nvml, function) or any(a is None for a in arguments):
            return None
        try:
            return getattr(self._nvml, function)(*arguments)
        except self._nvml.NVMLError:
            return None

    def driver(self) -> str | None:
        return self._ask("nvmlSystemGetDriverVersion")

    def observe(self) -> None:
        """Call it straight after samples: throttling ends soon after the load does."""
        if (clock := self._ask("nvmlDeviceGetClockInfo", self._card, _SM_CLOCK)) is not None:
            self._clocks.append(clock)
        if (reasons := self._ask("nvmlDeviceGetCurrentClocksEventReasons", self._card)) is not None:
            self._reasons.append(reasons)

    def summary(self) -> dict[str, Any]:
        """Of the observations since the last summary."""
        reasons = sorted({name for bits in self._reasons for bit, name in _REASONS.items() if bits & bit})
        found = {
            "sm_clock_low_mhz": min(self._clocks, default=None),
            "sm_clock_high_mhz": max(self._clocks, default=None),
            "sm_clock_limit_mhz": self._ask("nvmlDeviceGetMaxClockInfo", self._card, _SM_CLOCK),
            "memory_clock_mhz": self._ask("nvmlDeviceGetClockInfo", self._card, _MEMORY_CLOCK),
            "throttled": bool(reasons) if self._reasons else None,
            "throttled_by": reasons or None,
        }
        self._clocks, self._reasons = [], []
        return {name: value for name, value in found.items() if value is not None}
