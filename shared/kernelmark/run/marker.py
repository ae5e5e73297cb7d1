"""Whose code is running in the worker. The worker writes it, and the supervisor reads it after a crash or a hang."""

import mmap
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager

NOBODY = -1
USER_FILE = 0  # stands in for a slot while a user's file loads or a hook runs, when no kernel is set up

_LAYOUT = struct.Struct("qq")
MARKER_SIZE = _LAYOUT.size
_PRIVATE_MEMORY = -1


class Marker:
    """Shared memory that outlives a crash. Unlike a message, writing it wakes no other process between samples."""

    def __init__(self, descriptor: int = _PRIVATE_MEMORY) -> None:
        self._memory = mmap.mmap(descriptor, MARKER_SIZE)
        self._step = 0
        self.on_kernel: Callable[[int], None] | None = None  # hears of a slot before its code runs
        self.set(NOBODY)

    def set(self, slot: int) -> None:
        self._step += 1
        _LAYOUT.pack_into(self._memory, 0, slot, self._step)
        if self.on_kernel and slot != NOBODY:
            self.on_kernel(slot)

    @property
    def slot(self) -> int:
        return _LAYOUT.unpack_from(self._memory)[0]

    @property
    def step(self) -> int:
        """A number that changes whenever the worker moves on, even within one slot."""
        return _LAYOUT.unpack_from(self._memory)[1]

    @contextmanager
    def running(self, slot: int) -> Iterator[None]:
        """After an exception the marker stays, to name the culprit."""
        self.set(slot)
        yield
        self.set(NOBODY)
