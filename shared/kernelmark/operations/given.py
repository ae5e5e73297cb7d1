"""An operation that is known by example: a reference function, and arguments that it takes."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from kernelmark.backend import Array
from kernelmark.backends.reference import ReferenceBackend
from kernelmark.errors import Unsupported, UsageError, unknown
from kernelmark.operations import variations
from kernelmark.operations.nesting import map_leaves
from kernelmark.operations.operation import Argument, Seed
from kernelmark.workloads.precision import ITEM_SIZE, ROUNDOFF, is_float


@dataclass(frozen=True)
class _Hole:
    """Stands for the array of this number among a function's arguments."""

    number: int


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    """What to call a function's first arguments. A module's are those of its `forward`."""
    try:
        parameters = list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except (TypeError, ValueError):  # a built-in function may have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"args[{place}]" for place in range(len(names), count))][:count]


class Example:
    """Copies of the arrays among some arguments, and the means to put other arrays in their places."""

    def __init__(self, args: Sequence[Any], names: Sequence[str], backend: ReferenceBackend) -> None:
        self.arrays: list[Array] = []
        self.names: list[str] = []
        self.values: list[NDArray[Any]] = []
        self.dtypes: list[str] = []
        self._owners: list[str] = []  # the argument that holds each array
        self._backend = backend
        self._template = [self._take_arrays(name, value) for name, value in zip(names, args, strict=True)]
        if not self.arrays:
            raise UsageError(
                "the arguments hold no array; pass the inputs as arguments, so that their values can be varied"
            )

    def _take_arrays(self, name: str, argument: Any) -> Any:
        first = len(self.arrays)

        def take(leaf: Any) -> Any:
            if not self._backend.is_array(leaf):
                return leaf
            values, dtype = self._backend.download(leaf)
            if dtype not in ITEM_SIZE:
                raise Unsupported(f"{name} has dtype {dtype}, and Kernelmark knows {', '.join(ITEM_SIZE)}")
            self.names.append(name if leaf is argument else f"{name}[{len(self.arrays) - first}]")
            self._owners.append(name)
            self.arrays.append(leaf)
            self.values.append(values.copy())
            self.dtypes.append(dtype)
            return _Hole(len(self.arrays) - 1)

        return map_leaves(take, argument)

    @property
    def dtype(self) -> str:
        """The coarsest that a kernel could be expected to compute in."""
        floats = [dtype for dtype in self.dtypes if is_float(dtype) and not dtype.startswith("float8")]
        return max(floats, key=ROUNDOFF.__getitem__, default="float32")

    def assemble(self, arrays: Sequence[Array]) -> list[Any]:
        return map_leaves(lambda leaf: arrays[leaf.number] if isinstance(leaf, _Hole) else leaf, self._template)

    def arguments(self, written: Collection[str] = ()) -> list[Argument]:
        for name in written:
            if name not in self._owners:
                raise unknown("array argument", name, self._owners)
        # Where the user has marked some arrays as needing gradients, the rest are tables and masks.
        marked = [bool(getattr(array, "requires_grad", False)) for array in self.arrays]
        found = []
        for place, (name, dtype) in enumerate(zip(self.names, self.dtypes, strict=True)):
            has_gradient = is_float(dtype) and not dtype.startswith("float8")
            argument = Argument(
                name=name,
                dtype=dtype,
                varied=variations.is_measurement(self.values[place]),
                differentiated=marked[place] if any(marked) else has_gradient,
                written=self._owners[place] in written,
            )
            found.append(argument)
        return found

    def similar_values(self, seed: Seed) -> list[NDArray[Any]]:
        """The example's own values on draw 0, and others like them on each later one."""
        if seed[1] == 0:
            return self.values
        return [
            variations.shrunk(x, variations.generator(seed, name)) if variations.is_measurement(x) else x
            for name, x in zip(self.names, self.values, strict=True)
        ]
