"""The cases of a workload that `@kernelmark.workload` declared, and its baseline kernel."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from kernelmark.backend import Array, Backend, Settings
from kernelmark.backends.numpy.device import NumPy
from kernelmark.backends.reference import ReferenceBackend
from kernelmark.errors import Unjudgeable, Unsupported
from kernelmark.operations.case import ReferenceCase
from kernelmark.operations.conformance import conformance_suite
from kernelmark.operations.declaration import Declaration, Input
from kernelmark.operations.nesting import leaves
from kernelmark.operations.operation import Argument, Operation, Seed
from kernelmark.operations.variations import generator
from kernelmark.registry import Kernel, call_by_name
from kernelmark.workloads.described import ParameterInfo, WorkloadInfo, case_class
from kernelmark.workloads.precision import is_float, numpy_dtype

_COMMON = ("dtype", "seed", "backward")  # every case has these, and `sizes` may set them too
_SMALL_INTEGERS = 8  # sums of their products fit in any accumulator


@dataclass(frozen=True, kw_only=True)
class DeclaredCase(ReferenceCase):
    declaration: ClassVar[Declaration]

    def _size(self, term: str) -> int:
        return prod(int(factor) if factor.isdecimal() else getattr(self, factor) for factor in term.split("*"))

    def _shape(self, described: Input) -> tuple[int, ...]:
        return tuple(map(self._size, described.axis_names))

    def _dtype(self, described: Input) -> str:
        if described.dtype is None and (described.indices or described.lengths):
            return "int64" if self.declaration.framework == "torch" else "int32"
        return described.dtype or self.dtype

    def _draw(self, name: str, seed: Seed) -> NDArray[Any]:
        described = self.declaration.arrays[name]
        rng, shape, dtype = generator(seed, name), self._shape(described), self._dtype(described)
        if callable(described.values):
            return self._users_values(name, rng, shape)
        if described.indices:
            return rng.integers(self._size(described.indices), size=shape)
        if described.lengths:
            return rng.integers(1, self._size(described.lengths), size=shape, endpoint=True)
        if dtype == "bool":
            return rng.random(shape) < 0.5
        if not is_float(dtype):
            return rng.integers(0 if dtype.startswith("u") else -_SMALL_INTEGERS, _SMALL_INTEGERS, size=shape)
        if described.values == "positive":
            return rng.uniform(0.25, 2, shape)
        return rng.standard_normal(shape, dtype=np.float64 if dtype == "float64" else np.float32)

    def _users_values(self, name: str, rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
        make = self.declaration.arrays[name].values
        assert callable(make)
        try:
            return np.broadcast_to(call_by_name(make, rng=rng, shape=shape, case=self), shape)
        except Unsupported:
            raise
        except Exception as error:
            raise Unjudgeable("error", f"values= of {name} must return a NumPy array of shape {shape}") from error

    def _assemble(self, arrays: Sequence[Array]) -> list[Any]:
        remaining = iter(arrays)
        inputs = self.declaration.inputs
        return [next(remaining) if isinstance(inputs[name], Input) else getattr(self, name) for name in inputs]

    def _argument(self, name: str, described: Input) -> Argument:
        dtype = self._dtype(described)
        return Argument(
            name=name,
            dtype=dtype,
            axes=described.axis_names,
            varied=is_float(dtype) and described.values == "normal",
            differentiated=is_float(dtype) and described.gradient and not dtype.startswith("float8"),
            written=described.written,
        )

    def _reference_backend(self) -> ReferenceBackend:
        """A NumPy reference runs on the host, whatever the kernels run on."""
        if isinstance(self.backend, ReferenceBackend) and self.backend.framework == self.declaration.framework:
            return self.backend
        return NumPy(Settings())

    def make_operation(self) -> Operation:
        declaration, arrays = self.declaration, self.declaration.arrays
        self.require_memory(sum(prod(self._shape(described)) for described in arrays.values()))
        return Operation(
            reference=declaration.reference,
            backend=self._reference_backend(),
            arguments=[self._argument(name, described) for name, described in arrays.items()],
            values=lambda seed: [self._draw(name, seed) for name in arrays],
            assemble=self._assemble,
            signed=True,
            keeps_dtype=declaration.framework == "numpy",
            written_cotangents=declaration.written_cotangents,
            ties=declaration.ties,
            flops=int(declaration.flops(self)) if declaration.flops else None,
        )


def _describe(declaration: Declaration) -> WorkloadInfo:
    axes = dict.fromkeys(size for described in declaration.arrays.values() for size in described.sizes)
    parameters = []
    for name, values in declaration.grid.items():
        if name in axes:
            parameters.append(ParameterInfo(name=name, default=values[0], about="an axis", always=True))
        elif name not in _COMMON:
            parameters.append(ParameterInfo(name=name, default=values[0], about="a scalar", any_sign=True))
    # A case that leaves one of these out gets the workload's own first value, and not the one that all cases share.
    common = {name: declaration.grid[name][0] for name in _COMMON if name in declaration.grid}
    edge_cases = conformance_suite({name: min(declaration.grid[name]) for name in axes})
    summary = inspect.cleandoc(declaration.reference.__doc__ or "").partition("\n")[0]
    return WorkloadInfo(
        name=declaration.name,
        formula=summary or f"{declaration.name}({', '.join(declaration.inputs)})",
        parameters=parameters,
        grid=dict(declaration.grid),
        suites={"conformance": [common | case for case in edge_cases]},
    )


def declared_workload(
    declaration: Declaration, backend: Backend, enter_file: Callable[[], None]
) -> type[ReferenceCase]:
    return case_class(
        _describe(declaration),
        DeclaredCase,
        declaration=declaration,
        backend=backend,
        enter_file=staticmethod(enter_file),
    )


def reference_kernel(declaration: Declaration, backend_name: str) -> Kernel:
    """The baseline: the reference as a competent user would run it."""

    def set_up(case: DeclaredCase, backend: ReferenceBackend) -> Any:
        if declaration.framework == "numpy":
            return _with_promised_dtypes(case)
        scalars = [place for place, value in enumerate(declaration.inputs.values()) if not isinstance(value, Input)]
        return backend.as_usually_run(declaration.reference, scalars)

    return Kernel(name="reference", workload=declaration.name, backend=backend_name, set_up=set_up, baseline=True)


def _with_promised_dtypes(case: DeclaredCase) -> Any:
    """The reference, with a cast wherever NumPy widens a result beyond the dtype that kernels must give it."""
    reference, study = case.declaration.reference, case.study
    dtypes = [label.dtype for label in study.labels]
    if dtypes == [output.dtype for output in study.forward_outputs]:
        return reference

    def narrowed(*arguments: Any) -> tuple[Array, ...]:
        pairs = zip(leaves(reference(*arguments)), dtypes, strict=False)
        return tuple(output.astype(numpy_dtype(dtype), copy=False) for output, dtype in pairs)

    return narrowed
