"""What NVIDIA's management library, NVML, says of the cards. Where nvidia-ml-py is missing, it says nothing."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from kernelmark.errors import UsageError

# NVML's reasons for lowering the clocks under load. Being idle, and clocks that the user has fixed, are not among them.
_REASONS = {0x04: "power cap", 0x08: "hardware slowdown", 0x20: "thermal", 0x40: "thermal", 0x80: "power brake"}
_SM_CLOCK, _MEMORY_CLOCK = 1, 2
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # that runs a program built for each major version of CUDA


class _Nvml:
    def __init__(self) -> None:
        self._module = import_module("pynvml") if find_spec("pynvml") else None
        self.ask("nvmlInit")

    def ask(self, function: str, *arguments: Any) -> Any:
        """The function's result, or None where it can't be had."""
        if self._module is None or not hasattr(self._module, function) or any(a is None for a in arguments):
            return None
        try:
            return getattr(self._module, function)(*arguments)
        except self._module.NVMLError:
            return None


def require_no_card(framework: str, built_for: str | None) -> None:
    """Call this when a framework finds no GPU. If the machine has one, the CPU must not quietly stand in for it.

    `built_for` is the framework's version of CUDA, or None if it was built without.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # the user has hidden the cards
        return
    nvml = _Nvml()
    if not nvml.ask("nvmlDeviceGetCount"):
        return
    name = nvml.ask("nvmlDeviceGetName", nvml.ask("nvmlDeviceGetHandleByIndex", 0)) or "NVIDIA"
    raise UsageError(
        f"this machine has a GPU ({name}), but {_why_unseen(nvml, framework, built_for)}. "
        "To run on the CPU instead, pass --device cpu"
    )


def _why_unseen(nvml: _Nvml, framework: str, built_for: str | None) -> str:
    if built_for is None:
        return f"this build of {framework} has no CUDA; install one that has"
    driver = nvml.ask("nvmlSystemGetDriverVersion")
    needed = int(built_for.partition(".")[0])
    offered = (nvml.ask("nvmlSystemGetCudaDriverVersion") or 0) // 1000  # CUDA 12.4 is 12040
    if 0 < offered < needed:
        newer = f"driver {_OLDEST_DRIVER[needed]} or later" if needed in _OLDEST_DRIVER else "a newer driver"
        return (
            f"{framework} is built for CUDA {built_for}, which needs {newer}, and the driver is {driver}; "
            f"update the driver, or install a build of {framework} for CUDA {offered}"
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    setting = f" and CUDA_VISIBLE_DEVICES={visible}" if visible else ""
    return f"{framework}, built for CUDA {built_for}, can't open it with driver {driver}{setting}"


class Monitor:
    """One card's clocks and throttling. What can't be read is left out."""

    def __init__(self, uuid: str) -> None:
        self._ask = _Nvml().ask
        self._card = self._ask("nvmlDeviceGetHandleByUUID", uuid)  # NVML's numbering ignores CUDA_VISIBLE_DEVICES
        self._clocks: list[int] = []
        self._reasons: list[int] = []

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
