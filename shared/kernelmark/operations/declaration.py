"""`@kernelmark.workload`: the third extension point. A reference function and its inputs' axes make a workload."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral
from typing import Any, TypeVar

from kernelmark.errors import UsageError, unknown
from kernelmark.registry import FRAMEWORKS, OPERATIONS
from kernelmark.workloads.precision import ITEM_SIZE

Function = TypeVar("Function", bound=Callable[..., Any])
Scalar = bool | int | float

_DISTRIBUTIONS = ("normal", "positive")


@dataclass(frozen=True)
class Input:
    """An array that a workload takes, where its axes alone don't describe it."""

    axes: str  # separated by spaces; each is a size's name, a number, or a product such as `2*cols`
    dtype: str | None = None  # by default the case's, or an integer type for `indices` and `lengths`
    values: str | Callable[..., Any] = "normal"  # or `positive`, or a function of any of `rng`, `shape` and `case`
    indices: str | None = None  # the size that they index: whole numbers from 0 to one less than it
    lengths: str | None = None  # the size that bounds them: whole numbers from 1 to it
    written: bool = False  # whether a kernel may overwrite it
    gradient: bool = True  # whether the backward pass gives its gradient, if it is floating

    def __post_init__(self) -> None:
        if not isinstance(self.axes, str):
            raise UsageError(f'an input\'s axes are text, such as "rows cols", not {self.axes!r}')
        if self.dtype is not None and (not isinstance(self.dtype, str) or self.dtype not in ITEM_SIZE):
            raise unknown("dtype", str(self.dtype), ITEM_SIZE)
        if not callable(self.values) and self.values not in _DISTRIBUTIONS:
            raise unknown("distribution", self.values, _DISTRIBUTIONS)
        if self.dtype and "int" in self.dtype and not (self.indices or self.lengths) and self.values == "positive":
            raise UsageError("say how large the integers may be, with indices= or lengths=")

    @property
    def axis_names(self) -> tuple[str, ...]:
        return tuple(self.axes.replace(",", " ").split())

    @property
    def sizes(self) -> list[str]:
        """The names of the sizes that it depends on."""
        terms = [*self.axis_names, *filter(None, [self.indices, self.lengths])]
        return [factor for term in terms for factor in term.split("*") if not factor.isdecimal()]


@dataclass(frozen=True, kw_only=True)
class Declaration:
    name: str
    reference: Callable[..., Any]
    framework: str
    inputs: Mapping[str, Input | Scalar]  # in the order of the reference's parameters
    grid: Mapping[str, list[Any]]  # the default cases are the product of these values
    ties: Callable[..., Any] | None
    flops: Callable[..., int] | None
    written_cotangents: bool

    @property
    def arrays(self) -> dict[str, Input]:
        return {name: described for name, described in self.inputs.items() if isinstance(described, Input)}


def _in_order(inputs: Mapping[str, Any], reference: Callable[..., Any]) -> dict[str, Input | Scalar]:
    """Inputs are passed by position, so they must be the reference's first parameters."""
    described = {name: value if isinstance(value, Input | Scalar) else Input(value) for name, value in inputs.items()}
    if not any(isinstance(value, Input) for value in described.values()):
        raise UsageError('a workload needs an array among its inputs, as in inputs={"x": "rows cols"}')
    parameters = inspect.signature(reference).parameters.values()
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return described

    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    for name in described:
        if name not in [parameter.name for parameter in positional]:
            raise unknown("parameter of the reference", name, [parameter.name for parameter in positional])
    for place, parameter in enumerate(positional):
        if parameter.name not in described and (place < len(described) or parameter.default is parameter.empty):
            raise UsageError(f"inputs= must also describe the reference's parameter {parameter.name!r}")
    return {parameter.name: described[parameter.name] for parameter in positional[: len(described)]}


def _grid(sizes: Mapping[str, Any], inputs: Mapping[str, Input | Scalar]) -> dict[str, list[Any]]:
    grid = {}
    for name, values in sizes.items():
        several = isinstance(values, Iterable) and not isinstance(values, str)
        grid[name] = list(values) if several else [values]
        if not grid[name]:
            raise UsageError(f"sizes[{name!r}] has no values")
    for name, described in inputs.items():
        if not isinstance(described, Input):
            grid.setdefault(name, [described])
            continue
        for size in described.sizes:
            if size not in sizes:
                nearest = get_close_matches(size, sizes, n=1)
                hint = f"did you mean {nearest[0]!r}?" if nearest else "add it to sizes="
                raise UsageError(f"the input {name} needs the size {size!r}; {hint}")
            if not all(isinstance(value, Integral) and int(value) > 0 for value in grid[size]):
                raise UsageError(f"the size {size} takes whole numbers above 0, not {sizes[size]!r}")
            grid[size] = list(map(int, grid[size]))
    return grid


def workload(
    *,
    inputs: Mapping[str, str | Input | Scalar],
    sizes: Mapping[str, Any] | None = None,
    backend: str = "numpy",
    name: str | None = None,
    ties: Callable[..., Any] | None = None,
    flops: Callable[..., int] | None = None,
    written_cotangents: bool = False,
) -> Callable[[Function], Function]:
    """Register a reference function as a workload. It is the oracle, in float64, and the baseline kernel `reference`.

    `inputs` gives each parameter's axes, an `Input`, or a scalar's value. `sizes` gives the default cases.
    `backend` is the reference's framework: `numpy`, `torch` or `jax`. `ties(output, *inputs)` turns an integer output
    into what must agree, and `flops(case)` counts the forward pass's arithmetic.
    """
    framework = next((own for own, backends in FRAMEWORKS.items() if backend == own or backend in backends), None)
    if framework is None:
        raise UsageError(
            f"a reference is written for numpy, torch or jax, not {backend!r}; a NumPy one judges any backend"
        )

    def register(reference: Function) -> Function:
        ordered = _in_order(inputs, reference)
        declaration = Declaration(
            name=name or reference.__name__,
            reference=reference,
            framework=framework,
            inputs=ordered,
            grid=_grid(sizes or {}, ordered),
            ties=ties,
            flops=flops,
            written_cotangents=written_cotangents,
        )
        if declaration.name in OPERATIONS:
            raise UsageError(f"there is already a workload named {declaration.name!r}")
        OPERATIONS[declaration.name] = declaration
        return reference

    return register
