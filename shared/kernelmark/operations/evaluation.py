"""Run the reference, in the case's own dtypes or in float64, and bring its outputs to the host."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.backend import Array, Binder, Call
from kernelmark.backends.reference import ReferenceBackend
from kernelmark.errors import Unjudgeable, Unsupported
from kernelmark.measure.parity import Output
from kernelmark.operations.nesting import keys, leaves
from kernelmark.operations.operation import Operation, Signature, forward_binder
from kernelmark.registry import Plan
from kernelmark.workloads.precision import is_float
from kernelmark.workloads.tensor import Tensor, whole

SMALLER = "check it at smaller sizes"


@contextmanager
def _explaining(backend: ReferenceBackend, in_float64: bool) -> Iterator[None]:
    """Say that it was the reference that failed, and what to do about it."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (Unsupported, Unjudgeable):
        raise
    except Exception as error:
        if backend.is_out_of_memory(error):
            raise Unjudgeable("oom", f"the reference is too large to compute in float64; {SMALLER}") from error
        if in_float64:
            message = "the reference fails in float64; write it with plain operations that take any dtype"
        else:
            message = "the reference fails; mend it, or have it raise kernelmark.Unsupported to decline this case"
        raise Unjudgeable("error", message) from error


def _to_host(backend: ReferenceBackend, result: Any) -> list[Output]:
    backend.wait(result)
    try:
        outputs = [Output(*backend.download(array)) for array in leaves(result)]
    except TypeError as error:
        raise Unjudgeable("error", f"the reference must return {backend.framework} arrays: {error}") from None
    for output in outputs:
        if output.values.dtype.kind not in "biuf":
            raise Unsupported(f"the reference returns {output.dtype}; return its real and imaginary parts")
    # A copy, since a reference may return the same memory from every call.
    return [Output(np.array(output.values), output.dtype) for output in outputs]


def _widened(backend: ReferenceBackend, values: Sequence[NDArray[Any]]) -> list[Array]:
    dtypes = ["float64" if x.dtype.kind == "f" else x.dtype.name for x in values]
    return [backend.upload(whole("", x, dtype)) for x, dtype in zip(values, dtypes, strict=True)]


def find_signature(operation: Operation, tensors: Sequence[Tensor]) -> Signature:
    backend = operation.backend
    with _explaining(backend, in_float64=False):
        arrays = [backend.upload(tensor) for tensor in tensors]
        result = operation.apply(operation.reference, arrays)
        backend.wait(result)
    in_place = [place for place, tensor in enumerate(tensors) if not backend.holds(arrays[place], tensor)]
    found = leaves(result)
    if not found and not in_place:
        raise Unjudgeable("error", "the reference returns nothing and changes no input; return its result")
    single = len(found) == 1 and found[0] is result
    return Signature(single=single, keys=tuple(keys(result)), in_place=tuple(in_place))


def find_weights(operation: Operation, tensors: Sequence[Tensor]) -> dict[str, Array]:
    backend, reference = operation.backend, operation.reference
    with _explaining(backend, in_float64=False):
        return backend.weights(reference, lambda: leaves(operation.apply(reference, [*map(backend.upload, tensors)])))


@dataclass(frozen=True)
class Evaluator:
    """With `cotangents`, the inputs end with one for each of those outputs, and the gradients follow the outputs."""

    operation: Operation
    signature: Signature
    cotangents: tuple[int, ...] = ()
    weights: Mapping[str, Array] = field(default_factory=dict)  # the reference's, whose gradients come last

    @property
    def differentiated(self) -> list[int]:
        return [place for place, argument in enumerate(self.operation.arguments) if argument.differentiated]

    @property
    def written(self) -> set[int]:
        """The arguments that the reference changes, and those that a kernel may."""
        declared = {place for place, argument in enumerate(self.operation.arguments) if argument.written}
        return declared | set(self.signature.in_place)

    def binder(self, plan: Plan, backend: ReferenceBackend) -> Binder:
        """The same for the reference and for a kernel, so that both are asked for the same outputs."""
        bind = forward_binder(self.operation, self.signature, plan)
        if not self.cotangents:
            return bind
        with_gradients = partial(
            backend.with_gradients, bind, self.differentiated, self.cotangents, written=self.written
        )
        if not self.weights or plan.call is self.operation.reference:
            return with_gradients(list(self.weights.values()))
        weights: list[Array] = []

        def bind_with_own_weights(*arrays: Array) -> Call:
            if not weights:  # to find them may take a call, which needs inputs
                own = backend.weights(plan.call, lambda: leaves(bind(*arrays[: len(self.operation.arguments)])()))
                weights.extend(backend.matching_weights(own, self.weights))
            return with_gradients(weights)(*arrays)

        return bind_with_own_weights

    def _run(self, backend: ReferenceBackend, arrays: Sequence[Array]) -> list[Output]:
        return _to_host(backend, self.binder(Plan(self.operation.reference), backend)(*arrays)())

    def as_it_is(self, tensors: Sequence[Tensor]) -> list[Output]:
        backend = self.operation.backend
        with _explaining(backend, in_float64=False):
            return self._run(backend, [backend.upload(tensor) for tensor in tensors])

    def in_float64(self, values: Sequence[NDArray[Any]]) -> list[Output]:
        own, reference = self.operation.backend, self.operation.reference
        with _explaining(own, in_float64=True), own.in_float64(reference) as backend:
            return self._run(backend, _widened(backend, values))

    def scores(self, output: NDArray[Any], values: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """What the user's `ties` function makes of an integer output."""
        operation = self.operation
        assert operation.ties
        with operation.backend.in_float64(operation.ties) as backend:
            integers, *arrays = _widened(backend, [output, *values[: len(operation.arguments)]])
            (found,) = _to_host(backend, operation.apply(partial(operation.ties, integers), arrays))
        return found.values.astype(np.float64)


def floating_places(outputs: Sequence[Output]) -> tuple[int, ...]:
    return tuple(place for place, output in enumerate(outputs) if is_float(output.dtype))
