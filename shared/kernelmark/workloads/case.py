"""A case is one workload with all of its parameters chosen."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, fields
from math import prod
from typing import Any, ClassVar, NamedTuple, Self

from kernelmark.backend import Array, Backend, Binder
from kernelmark.errors import UsageError, unknown
from kernelmark.registry import Plan
from kernelmark.workloads.draws import Draw, ExposingDraw, draw_number
from kernelmark.workloads.guards import guarded
from kernelmark.workloads.parameters import Derived, parameter, parse, spell
from kernelmark.workloads.precision import ITEM_SIZE, DType
from kernelmark.workloads.reference import Reference
from kernelmark.workloads.tensor import Adjust, Fill, Tensor, normal

Params = dict[str, Any]


class Cost(NamedTuple):
    """The work in one call."""

    flops: int | None
    bytes: int
    fewest_flops: int  # what no algorithm can do without
    fewest_bytes: int
    tokens: int | None = None


@dataclass(frozen=True, kw_only=True)
class Case(ABC):
    """A subclass declares its parameters as fields, and gives the inputs, the oracle, the limit and the cost."""

    workload: ClassVar[str]
    suites: ClassVar[Mapping[str, Sequence[Params]]]
    stateful: ClassVar[bool] = False  # whether a call changes the next one's answer, as training does

    dtype: DType = parameter("float32", "of the inputs and the output", always=True)
    seed: int = parameter(0, "of the inputs", least=0)

    @classmethod
    def parameters(cls) -> list[Field[Any]]:
        """The workload's own parameters, then those that all share."""
        return sorted(fields(cls), key=lambda f: f.name in ("dtype", "seed", "backward"))

    @classmethod
    def create(cls, params: Mapping[str, Any]) -> Self:
        names = [f.name for f in cls.parameters()]
        for name in params:
            if name not in names:
                raise unknown(f"{cls.workload} parameter", name, names)
        return cls(**params)

    def __post_init__(self) -> None:
        for f in fields(self):
            value = getattr(self, f.name)
            if not isinstance(value, Derived):
                value = parse(f.name, value, f.type, f.metadata["least"])
            if isinstance(value, Derived) or not self._applies(f):
                value = self._default(f)
            object.__setattr__(self, f.name, value)
        if problem := self.impossible():
            raise UsageError(f"{self.workload}: {problem}")

    def _applies(self, f: Field[Any]) -> bool:
        when = f.metadata["when"]
        return when is None or getattr(self, when[0]) == when[1]

    def _default(self, f: Field[Any]) -> Any:
        return f.default.compute(self) if isinstance(f.default, Derived) else f.default

    def uses(self, name: str) -> bool:
        """Whether it has a parameter of this name that applies."""
        return any(f.name == name and self._applies(f) for f in fields(self))

    def _identifies(self, f: Field[Any]) -> bool:
        return self._applies(f) and not (f.metadata["added"] and getattr(self, f.name) == self._default(f))

    @property
    def params(self) -> Params:
        """The parameters that apply. With the workload, this is the case's identity."""
        return {f.name: getattr(self, f.name) for f in self.parameters() if self._identifies(f)}

    @property
    def name(self) -> str:
        shown = [f.name for f in self.parameters() if f.metadata["always"] or getattr(self, f.name) != self._default(f)]
        return ",".join(f"{name}={spell(getattr(self, name)).lower()}" for name in shown)

    @property
    def item_size(self) -> int:
        return ITEM_SIZE[self.dtype]

    def tensor(
        self,
        name: str,
        shape: tuple[int, ...],
        draw: Draw,
        fill: Fill = normal,
        *adjustments: Adjust,
        dtype: str | None = None,
    ) -> Tensor:
        return Tensor(name, shape, dtype or self.dtype, self.seed_of(draw), fill, adjustments, draw)

    def seed_of(self, draw: Draw) -> tuple[int, int]:
        return self.seed, draw_number(draw)

    def exposing_draws(self) -> Sequence[ExposingDraw]:
        """The draws that are built to expose what ordinary ones hide. `inputs` takes each of them."""
        return ()

    @property
    def extreme(self) -> bool:
        """Whether even its ordinary draws are beyond a kernel that assumes bounded values."""
        return False

    @property
    def needed_features(self) -> Sequence[str]:
        """What it needs of a kernel beyond the forward pass, as keys of the registry's `FEATURES`."""
        return ["backward"] if self.uses("backward") and vars(self)["backward"] else []

    def footprint(self) -> int:
        """Host bytes to check a kernel: each array, its copies, and one of its matrices in float64."""
        shapes = [*(tensor.shape for tensor in self.inputs(0)), self.output_shape]
        return sum(10 * prod(shape) + 8 * prod(shape[-2:]) for shape in shapes)

    def fewest_flops(self) -> int:
        """What no algorithm can do without, where that is less than `flops`."""
        return self.flops()

    def token_count(self) -> int | None:
        """Where a workload's users count tokens a second, the tokens in one call."""
        return None

    def cost(self) -> Cost:
        traffic = self.bytes()
        return Cost(self.flops(), traffic, self.fewest_flops(), traffic, self.token_count())

    @property
    def written_inputs(self) -> Sequence[int]:
        """The positions of the inputs that a kernel may overwrite. They are restored before every call, untimed."""
        return ()

    @property
    def constant_outputs(self) -> Sequence[int]:
        """The positions of the outputs that are the same on every draw, which a kernel may return from a table."""
        return ()

    def binder(self, plan: Plan, backend: Backend) -> Binder:
        """From the arrays of `inputs` to the call that is checked and timed."""
        return plan.with_inputs

    def impossible(self) -> str | None:
        """Why these parameters contradict each other, if they do."""
        return None

    @property
    def contiguous(self) -> bool:
        return getattr(self, "layout", "contiguous") == "contiguous"

    def lay_out(self, arrays: Sequence[Array], xp: Any) -> tuple[Array, ...]:
        """Uninitialised views like `arrays`, strided as a case that isn't `contiguous` asks."""
        return tuple(arrays)

    @property
    @abstractmethod
    def output_shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def inputs(self, draw: Draw) -> tuple[Tensor, ...]:
        """The inputs, in the order that a kernel takes them. Nothing is allocated yet."""

    @abstractmethod
    def oracle(self, inputs: Sequence[Tensor]) -> list[Reference]:
        """What each output must be, for the inputs of any draw."""

    @abstractmethod
    def limit(self, precision: str) -> float:
        """The relative error allowed. Raises `Unsupported` where a check at this precision would prove nothing."""

    @abstractmethod
    def flops(self) -> int: ...

    @abstractmethod
    def bytes(self) -> int:
        """The least memory traffic: what must be read, and the output."""


def empty_like(array: Array, shape: tuple[int, ...], xp: Any) -> Array:
    """Between guard bytes, unless `xp` has an `allocate` of its own, as a graph does whose arrays have no memory."""
    if hasattr(xp, "allocate"):
        return xp.allocate(shape, array.dtype)
    return guarded(xp, shape, array.dtype, array.device)
