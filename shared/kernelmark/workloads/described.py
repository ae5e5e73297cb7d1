"""A user's workload as plain data. The supervisor makes its cases from this, and never runs the user's file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, make_dataclass
from itertools import product
from keyword import iskeyword
from typing import Any, ClassVar, Literal, NoReturn, TypeVar

from kernelmark.errors import UsageError
from kernelmark.workloads.case import Case, Params
from kernelmark.workloads.draws import Draw
from kernelmark.workloads.parameters import MAX_SIZE, parameter
from kernelmark.workloads.tensor import Tensor


@dataclass(frozen=True, kw_only=True)
class ParameterInfo:
    name: str
    default: Any  # a number, True or False, or a list of whole numbers
    about: str
    always: bool = False  # whether a case's name shows it even at its default
    any_sign: bool = False  # whether a whole number may be 0 or less


@dataclass(frozen=True, kw_only=True)
class WorkloadInfo:
    name: str
    formula: str
    parameters: list[ParameterInfo]
    grid: dict[str, list[Any]] = field(default_factory=dict)  # the default cases are the product of these values
    suites: dict[str, list[Params]] = field(default_factory=dict)  # apart from `quick`, which holds the default cases


@dataclass(frozen=True, kw_only=True)
class DescribedCase(Case):
    """As it stands, it knows only its parameters. The worker's subclasses know the rest."""

    info: ClassVar[WorkloadInfo]

    dtype: Literal["float32", "float16", "bfloat16", "float64"] = parameter(  # type: ignore[assignment]
        "float32", "of each floating input that has none of its own", always=True
    )
    backward: bool = parameter(False, "whether the gradients are checked and timed too")

    def footprint(self) -> int:
        """The worker refuses a case that is too large, since only it knows the arrays."""
        return 0

    def __reduce__(self) -> tuple[Any, ...]:
        """Its class has no name to import it by, so a Dask worker makes the class again."""
        return _described_case, (self.info, self.params)

    def _only_in_the_worker(self) -> NoReturn:
        raise NotImplementedError("only the worker has the reference function")

    @property
    def output_shape(self) -> tuple[int, ...]:
        self._only_in_the_worker()

    def inputs(self, draw: Draw) -> tuple[Tensor, ...]:
        self._only_in_the_worker()

    def oracle(self, inputs: Sequence[Tensor]) -> list[Any]:
        self._only_in_the_worker()

    def limit(self, precision: str) -> float:
        self._only_in_the_worker()

    def flops(self) -> int:
        self._only_in_the_worker()

    def bytes(self) -> int:
        self._only_in_the_worker()


Described = TypeVar("Described", bound=DescribedCase)


def is_free_name(name: str, base: type[DescribedCase]) -> bool:
    """Whether a parameter can have this name, which makes it an attribute of the case."""
    taken = {*dir(base), *(name for parent in base.__mro__ for name in vars(parent).get("__annotations__", ()))}
    return name.isidentifier() and not iskeyword(name) and name not in taken


def _field(workload: str, info: ParameterInfo, base: type[DescribedCase]) -> tuple[str, Any, Any]:
    if not is_free_name(info.name, base):
        raise UsageError(f"{workload} can't have a size or a scalar named {info.name!r}; choose another name")
    default = tuple(info.default) if isinstance(info.default, list) else info.default
    if not isinstance(default, bool | int | float | tuple):
        raise UsageError(f"{workload}: {info.name} must be a number, True or False, not {default!r}")
    kind = tuple[int, ...] if isinstance(default, tuple) else type(default)
    least = -MAX_SIZE if info.any_sign else 1
    return info.name, kind, parameter(default, info.about, least=least, always=info.always)


def case_class(info: WorkloadInfo, base: type[Described], **attributes: Any) -> type[Described]:
    """A subclass of `base` with the workload's parameters as its fields, just as ours are written by hand."""
    quick = [dict(zip(info.grid, values, strict=True)) for values in product(*info.grid.values())]
    namespace = {
        "__doc__": info.formula,
        "info": info,
        "workload": info.name,
        "suites": {"quick": quick, **info.suites},
    }
    fields = [_field(info.name, parameter_info, base) for parameter_info in info.parameters]
    return make_dataclass(
        base.__name__, fields, bases=(base,), namespace=namespace | attributes, frozen=True, kw_only=True
    )


def _described_case(info: WorkloadInfo, params: Params) -> DescribedCase:
    return case_class(info, DescribedCase).create(params)
