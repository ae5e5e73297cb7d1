"""Order all of a card's streams against the current one, whoever made them.

torch can order only the streams that it is told of. The driver can order a whole context, from CUDA 12.5 on.
"""

import ctypes
from typing import Any

import torch


class NoFence(Exception):
    """The driver can't order a whole context. The text says why."""


def _load_driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


class Fence:
    """For the current device. Neither method makes the host wait."""

    def __init__(self) -> None:
        self._opened, self._closed = torch.cuda.Event(), torch.cuda.Event()
        self._closed.record()  # torch creates the driver's event when it is first recorded
        self._context = ctypes.c_void_p()
        try:
            self._driver = _load_driver()
            self._call("cuCtxGetCurrent", ctypes.byref(self._context))
            self.fork()
            self.join()
        except (OSError, AttributeError, RuntimeError) as error:
            raise NoFence(str(error)) from error

    def fork(self) -> None:
        """Whatever is queued next, on any stream, starts after all that the current stream now holds."""
        self._opened.record()
        self._call("cuCtxWaitEvent", self._context, ctypes.c_void_p(self._opened.cuda_event))

    def join(self) -> None:
        """Whatever is queued next on the current stream starts after all that any stream now holds."""
        self._call("cuCtxRecordEvent", self._context, ctypes.c_void_p(self._closed.cuda_event))
        self._closed.wait()

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._driver, function)(*arguments):
            raise RuntimeError(f"{function} failed with CUDA error {status}")
