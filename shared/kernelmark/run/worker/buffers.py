"""A case's inputs on the device, in the worker."""

from collections.abc import Hashable
from functools import cached_property
from math import prod

from kernelmark.backend import Array, Backend
from kernelmark.workloads import Case, draws
from kernelmark.workloads.reference import Reference

SECOND_DRAW = 1  # like draw 0, all the kernels share it

_RETIRED_BYTES = 2**27
_LARGE_BYTES = 2**26
_KEPT_SHARE = 32  # a draw is kept if it takes no more than one part in so many of the host's memory


class Draw:
    """One set of input values, with its answer."""

    def __init__(self, case: Case, which: draws.Draw) -> None:
        self.case, self.which = case, which
        self.tensors = case.inputs(which)

    @cached_property
    def references(self) -> list[Reference]:
        return self.case.oracle(self.tensors)


class Buffers:
    """All the kernels of a case read the same arrays, so that none is favoured by its addresses."""

    def __init__(self, backend: Backend, case: Case) -> None:
        self.backend, self.case = backend, case
        self._shared: dict[draws.Draw, Draw] = {}
        self.draw = self.shared(0)
        self.arrays: tuple[Array, ...] = ()  # a new tuple whenever the memory is new
        self._fingerprints: list[Hashable] = []  # of large inputs, which are too slow to compare value by value
        self._retired: list[tuple[Array, ...]] = []

    def shared(self, which: draws.Draw) -> Draw:
        """A draw that all the kernels get, so that its answer is worked out once."""
        if which not in self._shared:
            self._shared[which] = Draw(self.case, which)
        return self._shared[which]

    @property
    def is_large(self) -> bool:
        """Whether it takes long even to copy the inputs."""
        return sum(tensor.nbytes for tensor in self.draw.tensors) > _LARGE_BYTES

    @property
    def _has_room_for_draws(self) -> bool:
        """Otherwise a draw's values are made again for each kernel."""
        host_bytes = sum(4 * prod(tensor.shape) for tensor in self.draw.tensors)
        return not self.is_large or host_bytes * _KEPT_SHARE <= self.backend.host_memory

    def reallocate(self) -> None:
        backend, tensors = self.backend, self.draw.tensors
        if (len(self._retired) + 1) * sum(tensor.nbytes for tensor in tensors) > _RETIRED_BYTES:
            self._retired.clear()
        else:
            self._retired.append(self.arrays)  # or the allocator would hand the same memory back
        self.arrays = ()
        arrays = tuple(map(backend.upload, tensors))
        if backend.strided and not self.case.contiguous:
            arrays = tuple(map(backend.refill, self.case.lay_out(arrays, backend.strided), tensors))
        self.arrays = arrays
        self._take_fingerprints()

    def _take_fingerprints(self) -> None:
        large = self.backend.strided and self.is_large
        self._fingerprints = list(map(self.backend.fingerprint, self.arrays)) if large else []

    def _holds(self, place: int) -> bool:
        if self._fingerprints:
            return self.backend.fingerprint(self.arrays[place]) == self._fingerprints[place]
        return self.backend.holds(self.arrays[place], self.draw.tensors[place])

    def live_memory(self) -> int | None:
        """Without the old copies that only keep addresses apart, which would look like a leak."""
        self._retired.clear()
        return self.backend.live_memory()

    def fill(self, draw: Draw) -> None:
        """Put a draw's values in place, in the same memory where arrays are mutable."""
        if draw is self.draw and self.arrays and self._fingerprints and not self.changed():
            return
        if draw is not self.draw and not self._has_room_for_draws:
            for tensor in self.draw.tensors:
                tensor.release()
        self.draw = draw
        if not self.arrays:
            self.reallocate()
            return
        arrays = tuple(map(self.backend.refill, self.arrays, draw.tensors))
        if any(new is not old for new, old in zip(arrays, self.arrays, strict=True)):
            self.arrays = arrays
        self._take_fingerprints()

    def restore_written(self) -> None:
        """Put back the values of the inputs that a kernel may overwrite."""
        for place in self.case.written_inputs:
            array = self.arrays[place]
            self.backend.refill(array, self.draw.tensors[place])
            self.backend.wait(array)

    def changed(self) -> str | None:
        """The name of an input that no longer holds its values, or its guard values."""
        for place, (array, tensor) in enumerate(zip(self.arrays, self.draw.tensors, strict=False)):
            if place not in self.case.written_inputs and not self._holds(place):
                return tensor.name
            if not self.backend.guards_hold(array):
                return f"{tensor.name}'s surroundings"
        return None
