"""The case that the caller's own arguments make."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kernelmark.backend import Array
from kernelmark.backends.reference import ReferenceBackend
from kernelmark.errors import UsageError
from kernelmark.operations.case import ReferenceCase
from kernelmark.operations.given import Example, parameter_names
from kernelmark.operations.operation import Operation
from kernelmark.workloads.described import ParameterInfo, WorkloadInfo, case_class, is_free_name
from kernelmark.workloads.precision import is_float
from kernelmark.workloads.tensor import whole

Function = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class ExampleCase(ReferenceCase):
    backend: ClassVar[ReferenceBackend]
    example: ClassVar[Example]
    operation: ClassVar[Operation]

    def make_operation(self) -> Operation:
        self.require_memory(sum(values.size for values in self.example.values))
        return self.operation

    @property
    def contiguous(self) -> bool:
        return not any(map(self._strides, self.example.arrays))

    def lay_out(self, arrays: Sequence[Array], xp: Any) -> tuple[Array, ...]:
        """As the caller's own arrays are laid out, since a kernel may be wrong or slow only on those strides."""
        laid_out = list(arrays)
        for place, original in enumerate(self.example.arrays):
            if strides := self._strides(original):
                shape = tuple(original.shape)
                span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
                dtype = self.example.dtypes[place]
                gaps = whole("", np.full(span, np.nan if is_float(dtype) else 0), dtype)
                laid_out[place] = self.backend.as_strided(self.backend.upload(gaps), shape, strides)
        return tuple(laid_out)

    def _strides(self, array: Array) -> tuple[int, ...] | None:
        """Those to keep. An array that is reversed, or that overlaps as after a broadcast, becomes contiguous."""
        strides = self.backend.strides(array)
        reach = 1
        for stride, size in sorted((s, n) for s, n in zip(strides or (), array.shape, strict=False) if n > 1):
            if stride < reach:
                return None
            reach = stride * size
        return strides


def _shapes(example: Example) -> list[ParameterInfo]:
    """They name the case, so that stored rows pair only with those of the same sizes."""
    parameters = []
    for place, (name, values) in enumerate(zip(example.names, example.values, strict=True)):
        if values.shape:
            name = name if is_free_name(name, ExampleCase) else f"array{place}"
            shape = list(values.shape)
            parameters.append(ParameterInfo(name=name, default=shape, about="a shape", always=True, any_sign=True))
    return parameters


def example_case(
    backend: ReferenceBackend,
    name: str,
    reference: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    backward: bool,
    written: Collection[str | int],
    ties: Function | None,
) -> ExampleCase:
    if isinstance(written, str | int):
        raise UsageError(f"written takes a list, such as [{written!r}]")
    names = [*parameter_names(reference, len(args)), *kwargs]
    example = Example([*args, *kwargs.values()], names, backend)
    by_position: dict[str | int, str] = dict(enumerate(names))
    written_names = {by_position.get(item, str(item)) for item in written}
    operation = Operation(
        reference=reference,
        backend=backend,
        arguments=example.arguments(written_names - {"cotangent"}),
        values=example.similar_values,
        assemble=example.assemble,
        keywords=tuple(kwargs),
        written_cotangents="cotangent" in written_names,
        ties=ties,
    )
    info = WorkloadInfo(name=name, formula=name, parameters=_shapes(example))
    made = case_class(info, ExampleCase, backend=backend, example=example, operation=operation)
    return made.create({"dtype": example.dtype, "backward": backward})
