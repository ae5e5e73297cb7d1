"""What the supervisor and the worker share: faults, and a marker that says whose code is running."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager

NOBODY = -1
_LAYOUT = struct.Struct("qq")
MARKER_SIZE = _LAYOUT.size


class Fault(Exception):
    """A kernel's row ends here, with this status."""

    def __init__(self, status: str, message: str, slot: int = NOBODY, certain: bool = False) -> None:
        super().__init__(message)
        self.status, self.message, self.slot = status, message, slot
        self.certain = certain  # another kernel can't have caused it


class Marker:
    """Shared memory that outlives a crash. Unlike a message, writing it wakes no other process between samples."""

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, MARKER_SIZE)
        self._step = 0
        self.set(NOBODY)

    def set(self, slot: int) -> None:
        self._step += 1
        _LAYOUT.pack_into(self._memory, 0, slot, self._step)

    def read(self) -> tuple[int, int]:
        """The running kernel's slot, and a number that changes with each step."""
        return _LAYOUT.unpack_from(self._memory)

    @contextmanager
    def running(self, slot: int) -> Iterator[None]:
        """After an exception the marker stays, to name the culprit."""
        self.set(slot)
        yield
        self.set(NOBODY)
