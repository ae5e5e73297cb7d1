"""Launch a kernel again without Triton's dispatch, which would inspect every argument to find the same binary."""

from typing import Any

import torch
from triton import knobs
from triton.runtime import driver
from triton.runtime.errors import OutOfResources

from kernelmark.errors import Unsupported
from kernelmark_cuda import launch


def _is_watched() -> bool:
    """Whether a profiler has asked Triton to report each launch. Its hook is a chain of functions, or just one."""
    hook = knobs.runtime.launch_enter_hook
    return bool(getattr(hook, "calls", hook))


class Launch:
    """A kernel with all but its leading arguments fixed.

    Each call's arguments must match the first's in dtype and alignment, as they do under `planned`.
    """

    def __init__(self, kernel: Any, programs: int, device: torch.device, **fixed: Any) -> None:
        self.kernel, self.grid, self.device = kernel, (programs, 1, 1), device
        self.index = device.index if device.type == "cuda" else None
        self.trailing = [fixed.pop(name) for name in kernel.arg_names if name in fixed]
        self.options = fixed | {"enable_fp_fusion": True}
        self.binary: Any = None

    def __call__(self, *leading: Any) -> None:
        # Triton launches on the current device. Asking which that is costs less than switching to ours.
        if self.index is not None and torch.cuda.current_device() != self.index:
            with launch.on(self.device):
                self(*leading)
        elif self.binary is None or _is_watched():
            self._dispatch(leading)
        else:
            binary, stream = self.binary, driver.active.get_current_stream(self.index)
            # This is how Triton's own dispatch ends. The three Nones are a profiler's metadata and hooks.
            binary.run(
                *self.grid, stream, binary.function, binary.packed_metadata, None, None, None, *leading, *self.trailing
            )

    def _dispatch(self, leading: tuple[Any, ...]) -> None:
        try:
            compiled = self.kernel[self.grid](*leading, *self.trailing, **self.options)
        except OutOfResources as error:
            raise Unsupported(f"too much {error.name}: {error.required:,}, of {error.limit:,}") from error
        if not launch.INTERPRETED and self.device.type != "meta":
            self.binary = compiled
