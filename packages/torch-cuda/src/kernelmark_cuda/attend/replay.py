"""Launch a kernel again without Triton's dispatch, which would inspect every argument to find the same binary."""

from collections.abc import Callable
from typing import Any

import torch
from triton.runtime.errors import OutOfResources

from kernelmark.errors import Unsupported
from kernelmark_cuda import launch


class Launch:
    """A kernel with all but its leading arguments fixed.

    Each call's arguments must match the first's in dtype and alignment, as they do under `planned`.
    """

    def __init__(self, kernel: Any, programs: int, device: torch.device, **fixed: Any) -> None:
        self.kernel, self.grid, self.device = kernel, (programs, 1, 1), device
        self.trailing = [fixed.pop(name) for name in kernel.arg_names if name in fixed]
        self.options = fixed | {"enable_fp_fusion": True}
        self.binary: Callable[..., None] | None = None

    def __call__(self, *leading: Any) -> None:
        with launch.on(self.device):
            if self.binary:
                self.binary(*leading, *self.trailing)
                return
            try:
                compiled = self.kernel[self.grid](*leading, *self.trailing, **self.options)
            except OutOfResources as error:
                raise Unsupported(f"too much {error.name}: {error.required:,}, of {error.limit:,}") from error
            if self.device.type == "cuda" and not launch.INTERPRETED:
                self.binary = compiled[self.grid]
