"""Join the paths that many shapes take through a kernel's hooks into one rule, and test it against the hooks."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import permutations
from typing import Any

from kernelmark.backend import Backend
from kernelmark.registry import Config, Kernel
from kernelmark.run.worker.legality.tracing import conditions_of, exactly
from kernelmark.workloads import Case
from kernelmark.workloads.shapes import Shape, shape_of

Path = list[str]  # conditions that all hold on one way through a hook
Test = Callable[[Any], bool]

_MOST_PATHS = 8  # for one hook; leaving a path out only makes the rule stricter
_OPPOSITES = {"<": ">=", ">=": "<", ">": "<=", "<=": ">", "==": "!=", "!=": "=="}


def compiled(rule: str) -> Callable[[Shape], bool]:
    """A rule as a function of a shape. A shape on which it can't be worked out is not legal."""
    code = compile(rule, "<rule>", "eval")

    def holds(shape: Shape) -> bool:
        try:
            return bool(eval(code, {"shape": shape}))
        except (ArithmeticError, KeyError, TypeError, ValueError):
            return False

    return holds


def only(cases: Iterable[Case]) -> str:
    """The rule that just these cases' shapes meet."""
    return _any_of([exactly(case) for case in cases])


def rule_for(kernel: Kernel, backend: Backend, config: Config, pinned: Collection[str], cases: Sequence[Case]) -> str:
    """A rule under which `illegal` has no objection, and each value lies on its axis of the space.

    It is found from these cases, and is true of most of those that are legal. It is never true of an illegal shape.
    """
    tests: list[Test] = [lambda case: not kernel.ask(kernel.illegal, case, backend, config)]
    computed = [name for name, axis in kernel.space.items() if callable(axis) and name not in pinned]
    tests += [partial(kernel.offers, name, backend=backend, config=config) for name in computed]
    parts = [_rule_for_test(_false_on_error(test), cases) for test in tests]
    return " and ".join(f"({part})" if " or " in part else part for part in parts if part != "True") or "True"


def _false_on_error(test: Test) -> Test:
    """Most of the cases are made up, and the hook's author never had them in mind."""

    def safe(case: Any) -> bool:
        try:
            return test(case)
        except Exception:
            return False

    return safe


def _rule_for_test(test: Test, cases: Sequence[Case]) -> str:
    shapes = [shape_of(case.params) for case in cases]
    traced = [conditions_of(test, case) for case in cases]
    paths = [list(path) for path in dict.fromkeys(tuple(path) for path in traced if path is not None)]

    def reach(path: Path) -> int:
        return sum(map(compiled(_any_of([path])), shapes))

    # A path that one shape alone takes is no rule. The export adds the measured shapes that a rule misses.
    general = [path for path in paths if reach(path) > 1]
    rule = _any_of(sorted(_simplified(general), key=reach, reverse=True)[:_MOST_PATHS])
    holds = compiled(rule)
    sound = not any(holds(shape) for shape, path in zip(shapes, traced, strict=True) if path is None)
    return rule if sound else "False"  # the hook got at the case in a way that the stand-in doesn't see


def _simplified(paths: list[Path]) -> list[Path]:
    """Fewer and shorter paths, which the same shapes take."""
    while True:
        for short, long in permutations(paths, 2):
            extra = [condition for condition in short if condition not in long]
            if not extra:  # any shape that takes the long path takes the short one
                paths.remove(long)
                break
            if len(extra) == 1 and _opposite(extra[0]) in long:  # without that condition, it takes one or the other
                long.remove(_opposite(extra[0]))
                break
        else:
            return paths


def _opposite(condition: str) -> str:
    """The negation of a comparison of numbers, whose operands hold no comparison. For anything else, nothing."""
    words = condition.split(" ")
    places = [place for place, word in enumerate(words) if word in _OPPOSITES]
    if len(places) != 1:
        return ""
    words[places[0]] = _OPPOSITES[words[places[0]]]
    return " ".join(words)


def _any_of(paths: Sequence[Path]) -> str:
    if not paths:
        return "False"
    shared = [condition for condition in paths[0] if all(condition in path for path in paths)]
    rests = [[condition for condition in path if condition not in shared] for path in paths]
    if all(rests):
        shared.append("(" + " or ".join(" and ".join(rest) for rest in rests) + ")")
    return " and ".join(shared) or "True"
