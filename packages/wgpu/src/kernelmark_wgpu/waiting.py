"""Wait until a device has finished all that was submitted to it.

On Metal, wgpu 29's blocking wait looks at the queue only once a millisecond, which rounds every time up to that step:
https://github.com/gfx-rs/wgpu/issues/7712. It can also hang on long work: https://github.com/gfx-rs/wgpu/issues/9531.
So there we poll without blocking. The other APIs wake a blocked thread promptly, and leave the core free meanwhile.
"""

from collections.abc import Callable
from typing import Any

from wgpu.backends.wgpu_native._api import ffi, lib, libf

POLLED_APIS = {"Metal"}


class _Polling:
    """wgpu-py's own notice of finished work would wake its thread, which makes the blocking wait."""

    def __init__(self, gpu: Any) -> None:
        self._gpu = gpu
        self._status: int | None = None
        self._callback = ffi.callback("WGPUQueueWorkDoneCallback", self._on_done)
        mode = lib.WGPUCallbackMode_AllowProcessEvents
        self._request = ffi.new("WGPUQueueWorkDoneCallbackInfo *", {"mode": mode, "callback": self._callback})

    def _on_done(self, status: int, *unused: Any) -> None:
        self._status = status

    def __call__(self) -> None:
        self._status = None
        libf.wgpuQueueOnSubmittedWorkDone(self._gpu.queue._internal, self._request[0])
        while self._status is None:
            # Its result is of no use: without blocking, it reports an empty queue while work is still running.
            libf.wgpuDevicePoll(self._gpu._internal, False, ffi.NULL)
        if self._status != lib.WGPUQueueWorkDoneStatus_Success:
            raise RuntimeError(f"the queue's work ended with status {self._status}")


def waiter(gpu: Any) -> Callable[[], None]:
    if gpu.adapter.info["backend_type"] in POLLED_APIS:
        return _Polling(gpu)
    return gpu.queue.on_submitted_work_done_sync
