"""An Apple GPU, timed by the host's clock around a synchronisation.

MPS has events, but timing with them could hang before torch 2.16: https://github.com/pytorch/pytorch/issues/162872
"""

import platform
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch

from kernelmark.backend import HOST_TIMER, Device, Job, Settings, Timing
from kernelmark.backends.torch.device import Accelerator, Torch, open_device, versions


def _name() -> str:
    name = torch.backends.mps.get_name()
    with suppress(RuntimeError):  # a virtual machine has no core count
        name += f" ({torch.backends.mps.get_core_count()}-core GPU)"  # one chip is sold with several
    return name


class Mps(Accelerator):
    kind = "mps"
    out_of_memory = ("MPS backend out of memory", "Invalid buffer size")
    shortest_sample_ns = 5_000_000  # a synchronisation commits a command buffer and waits: keep it a small part

    @staticmethod
    def obstacle(index: int) -> str | None:
        if not torch.backends.mps.is_built():
            return "this build of torch is not for Apple silicon"
        if not torch.backends.mps.is_available():
            return "torch finds no Metal device, or needs a later macOS"
        if index:
            return "MPS has one device"
        try:
            torch.ones(1, device="mps").cpu()
        except RuntimeError as error:
            return f"it can't allocate, as happens in virtual machines: {error}"
        return None

    def __init__(self, settings: Settings, index: int) -> None:
        super().__init__(settings, index)
        self.timer, self.cache = settings.pick_timer(HOST_TIMER)
        self.device = Device(
            name=_name(),
            kind=self.kind,
            versions=versions(),
            driver=f"macOS {platform.mac_ver()[0]}",
            memory=torch.mps.recommended_max_memory(),
        )

    def wait(self, result: Any) -> None:
        torch.mps.synchronize()

    def time(self, jobs: Iterable[Job]) -> list[Timing]:
        self.wait(None)  # or the first sample would pay for whatever is still queued
        return super().time(jobs)

    def live_memory(self) -> int:
        return torch.mps.current_allocated_memory()

    def peak_memory(self) -> int | None:
        try:
            peak = torch.accelerator.max_memory_allocated()
            torch.accelerator.reset_peak_memory_stats()
        except RuntimeError:  # an older MPS allocator keeps no statistics
            return None
        return peak or None

    def conditions(self) -> dict[str, Any]:
        """The driver's figure adds the allocator's cache, and the scratch space of Apple's own graphs."""
        return {"driver_memory_bytes": torch.mps.driver_allocated_memory()}


def open_backend(settings: Settings) -> Torch:
    return open_device(settings, Mps)
