"""Answer what a kernel's file asks of a GPU's driver, so that it loads and launches unchanged without one."""

from typing import Any

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import Autotuner, driver

from kernelmark.errors import Unsupported


class _Driver:
    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", 90, 32)  # the interpreter has an H100's features, such as tensor descriptors

    def get_current_device(self) -> int:
        return 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Unsupported(f"it asks Triton's driver for `{name}`, which needs a GPU")


def _tie(tuner: Autotuner, *arguments: Any, **options: Any) -> list[float]:
    """Interpreted times mean nothing, so no configuration is tried, and the first one wins."""
    return [0.0]


def stand_in() -> None:
    driver.set_active(_Driver())
    Autotuner._bench = _tie
