"""The second extension point: a kernel. Ours, the peers' and the user's are all registered here."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from kernelmark.errors import Unsupported, UsageError

if TYPE_CHECKING:
    from kernelmark.backend import Backend, Call
    from kernelmark.operations.declaration import Declaration

Config = dict[str, Any]
# An axis lists its values, or computes them from `case`, `backend` or earlier axes, named as its parameters.
Space = Mapping[str, Sequence[Any] | Callable[..., Iterable[Any]]]
SetUp = TypeVar("SetUp", bound=Callable[..., Any])

MAX_CONFIGS = 1_000_000
# The backends that run each framework's code. A kernel may name the framework in place of one of them.
FRAMEWORKS = {"numpy": ("numpy",), "torch": ("torch-cuda", "torch-mps"), "jax": ("jax-tpu",)}
PRECISIONS = ("float32", "tf32", "float16", "bfloat16")
# What a case may need of a kernel beyond the forward pass, by the parameter that asks for it.
FEATURES = {"backward": "backward pass", "lse": "log-sum-exp"}
USUAL_FEATURES = ("backward",)  # the framework supplies it, whereas a further output takes code


@dataclass(frozen=True)
class Plan:
    """What a set-up returns when a bare function is not enough. Give either `call` or `bind`."""

    call: Callable[..., Any] | None = None  # timed; takes the inputs
    bind: Callable[..., Call] | None = None  # untimed; takes the inputs, and returns the timed call
    copies: bool = False  # whether `bind` keeps its own copy of an input, and so can't see new values
    arrange: Callable[..., Any] | None = None  # untimed; downloaded outputs -> the workload's layout
    reset: Callable[[], None] | None = None  # untimed; restores the kernel's own state before a check
    precision: str | None = None  # tf32, float16 or bfloat16, where arithmetic is coarser than the dtype
    interpreted: bool = False  # checked, never timed
    details: dict[str, Any] = field(default_factory=dict)  # stored with the row; read after the first check
    bounded: bool = False  # whether it assumes values of about unit scale, and so is spared extreme ones
    both_passes: bool = False  # in attention: whether it takes the cotangent and returns the gradients itself

    def __post_init__(self) -> None:
        if (self.call is None) == (self.bind is None):
            raise TypeError("a Plan takes either call= or bind=")
        if self.precision not in (None, *PRECISIONS):
            raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")
        if not isinstance(self.details, dict):
            raise TypeError(f"details must be a dict, not {self.details!r}")

    def with_inputs(self, /, *inputs: Any, **keywords: Any) -> Call:
        """The call to time."""
        if self.call is not None:
            return partial(self.call, *inputs, **keywords)
        assert self.bind
        return self.bind(*inputs, **keywords)


@cache
def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def call_by_name(function: Callable[..., Any], **offered: Any) -> Any:
    """Call a function with those of the offered arguments that it names."""
    return function(**{name: value for name, value in offered.items() if name in _parameters(function)})


def _call_hook(hook: Callable[..., Any], case: Any, backend: Backend, config: Config) -> Any:
    """Give a hook whichever of the case, the backend and the options it names. `**config` gets the other options."""
    parameters = _parameters(hook)
    takes_the_rest = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    arguments = {name: value for name, value in config.items() if takes_the_rest or name in parameters}
    arguments |= {name: value for name, value in (("case", case), ("backend", backend)) if name in parameters}
    return hook(**arguments)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    name: str
    workload: str
    backend: str
    set_up: Callable[..., Any]
    space: Space = field(default_factory=dict)
    default: Callable[..., Config] | None = None
    illegal: Callable[..., str | None] | None = None
    known_fault: Callable[..., str | None] | None = None
    baseline: bool = False
    features: Collection[str] = USUAL_FEATURES

    @property
    def options(self) -> list[str]:
        """The names that a configuration may set."""
        parameters = list(_parameters(self.set_up).values())[1:]
        named = [p.name for p in parameters if p.name != "backend" and p.kind is not p.VAR_KEYWORD]
        return list(dict.fromkeys([*self.space, *named]))

    @property
    def first_parameter(self) -> str | None:
        return next(iter(_parameters(self.set_up)), None)

    @cached_property
    def _defaults(self) -> Config:
        """The options' defaults in the set-up's own signature."""
        parameters = _parameters(self.set_up).values()
        return {p.name: p.default for p in parameters if p.name in self.options and p.default is not p.empty}

    def configs(self, case: Any, backend: Backend, pinned: Mapping[str, Sequence[Any]]) -> list[Config]:
        """Every point of the space, legal or not, with the pinned axes replaced or added."""
        configs: list[Config] = [{}]
        for name, axis in {**self.space, **pinned}.items():
            grown: list[Config] = []
            for config in configs:
                values = _call_hook(axis, case, backend, config) if callable(axis) else axis
                grown += ({**config, name: value} for value in values)
                if len(grown) > MAX_CONFIGS:
                    raise UsageError(f"{self.name} has over {MAX_CONFIGS:,} configurations; pin an axis with --config")
            configs = grown
        return configs

    def complete(self, case: Any, backend: Backend, chosen: Config) -> Config:
        """Fill in what wasn't chosen: from `default`, else the set-up's own defaults, else an axis's first value."""
        config = {name: value for name, value in self._defaults.items() if name in self.space}
        if self.default:
            config |= _call_hook(self.default, case, backend, config | chosen)
        config |= chosen
        for name, axis in self.space.items():
            if name not in config:
                values = _call_hook(axis, case, backend, config) if callable(axis) else axis
                config[name] = next(iter(values))
        return {name: config[name] for name in self.options if name in config}

    def offers(self, name: str, case: Any, backend: Backend, config: Config) -> bool:
        """Whether a configuration's value suits a case, by an axis of the space. A tuple equals its list."""
        axis = self.space[name]
        if not callable(axis):  # it is the same for every shape, so it rules out none
            return True
        values = _call_hook(axis, case, backend, config)
        return any((list(value) if isinstance(value, tuple) else value) == config[name] for value in values)

    def ask(self, hook: Callable[..., Any] | None, case: Any, backend: Backend, config: Config) -> str | None:
        """The reason that a hook gives for a configuration, if any."""
        if hook is None:
            return None
        reason = _call_hook(hook, case, backend, self._defaults | config)
        if not reason:
            return None
        return reason if isinstance(reason, str) else "the kernel gives no reason"

    def plan(self, case: Any, backend: Backend, config: Config) -> Plan:
        for feature in case.needed_features:
            if feature not in self.features:
                raise Unsupported(f'the kernel has no {FEATURES[feature]}: "{feature}" is not among its features=')
        extra = {"backend": backend} if "backend" in _parameters(self.set_up) else {}
        made = self.set_up(case, **extra, **config)
        if not isinstance(made, Plan) and not callable(made):
            raise TypeError(f"{self.name}(case) must return the function to time, not {type(made).__name__}")
        return made if isinstance(made, Plan) else Plan(made)


KERNELS: dict[tuple[str, str, str], Kernel] = {}  # by backend, workload and name
OPERATIONS: dict[str, Declaration] = {}  # the workloads that users have declared, by name


def kernel(
    workload: str,
    *,
    backend: str = "numpy",
    name: str | None = None,
    space: Space | None = None,
    default: Callable[..., Config] | None = None,
    illegal: Callable[..., str | None] | None = None,
    known_fault: Callable[..., str | None] | None = None,
    baseline: bool = False,
    features: Collection[str] = USUAL_FEATURES,
) -> Callable[[SetUp], SetUp]:
    """Register `set_up(case, **config)`, which returns the function to time, or a `Plan`.

    The set-up also gets the open backend if it has a parameter named `backend`. The three hooks take any of
    `case` and `backend` by name: `default` gives the configuration to use when none is chosen; `illegal`, which
    may also take options, gives the reason why a configuration can't run; and `known_fault` gives the reason why
    a conformance case is expected to come out wrong. A case that needs more than the kernel's `features`
    is `unsupported`.
    """
    if not isinstance(workload, str):
        raise TypeError('name the workload, as in @kernelmark.kernel("gram")')
    if isinstance(features, str) or not set(features) <= FEATURES.keys():
        raise TypeError(f"features must be a list of any of {', '.join(FEATURES)}, not {features!r}")
    for option, axis in (space or {}).items():
        if not callable(axis) and (isinstance(axis, str) or not isinstance(axis, Iterable) or not len(axis)):
            raise TypeError(f"space[{option!r}] must be a list of values, not {axis!r}")

    def register(set_up: SetUp) -> SetUp:
        for own_backend in FRAMEWORKS.get(backend, [backend]):
            key = (own_backend, workload, name or set_up.__name__)
            if key in KERNELS:
                raise ValueError(f"{workload} already has a kernel named {key[2]!r} on {own_backend}")
            KERNELS[key] = Kernel(
                name=key[2],
                workload=workload,
                backend=own_backend,
                set_up=set_up,
                space=space or {},
                default=default,
                illegal=illegal,
                known_fault=known_fault,
                baseline=baseline,
                features=tuple(features),
            )
        return set_up

    return register
