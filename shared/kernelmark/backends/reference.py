"""What a backend adds when users can write reference functions in its framework: NumPy, torch or JAX."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from kernelmark.backend import Array, Backend, Binder, Call
from kernelmark.workloads.tensor import Tensor


class ReferenceBackend(Backend):
    framework: ClassVar[str]

    @abstractmethod
    def is_array(self, value: Any) -> bool:
        """Whether this is an array on the device."""

    @contextmanager
    def in_float64(self, function: Any) -> Iterator["ReferenceBackend"]:
        """Meanwhile, the function computes in float64 on the backend that this gives, whatever it closes over."""
        yield self

    def as_usually_run(self, function: Callable[..., Any], scalars: Sequence[int]) -> Callable[..., Any]:
        """A reference in the form in which its framework's users run it. `scalars` are positions of its arguments."""
        return function

    def weights(self, function: Any, run: Call) -> dict[str, Array]:
        """The arrays that a function holds and trains, by name. A backward pass gives their gradients too.

        `run` calls the function and lists its outputs, for a backend that can't tell otherwise.
        """
        return {}

    def matching_weights(self, own: Mapping[str, Array], wanted: Mapping[str, Array]) -> list[Array]:
        """The kernel's counterpart to each of the reference's weights."""
        return []

    def count_flops(self, bind: Binder, tensors: Sequence[Tensor]) -> int | None:
        """The arithmetic of one call, where the framework has a counter that knows its operations."""
        return None

    def strides(self, array: Array) -> tuple[int, ...] | None:
        """In elements, where an array is not contiguous."""
        return None

    def as_strided(self, flat: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        """A view of an array that `upload` made, where `strides` gives any."""
        raise NotImplementedError
