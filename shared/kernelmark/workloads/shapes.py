"""A shape is a case's parameters without its seed: all that a configuration's speed and legality may depend on."""

from collections.abc import Mapping
from math import log2
from typing import Any

Shape = dict[str, Any]


def shape_of(params: Mapping[str, Any]) -> Shape:
    """Lists become tuples, so that a stored shape equals the case's own."""
    return {name: frozen(value) for name, value in params.items() if name != "seed"}


# An exported file gets a copy of the next two functions, so they may use only the builtins, `Shape` and `log2`.


def frozen(value: object) -> object:
    return tuple(map(frozen, value)) if isinstance(value, (list, tuple)) else value


def squared_distance(one: Shape, other: Shape) -> float:
    """Sizes are as far apart as the doublings between them. Any other difference counts as four doublings."""
    total = 0.0
    for name in {**one, **other}:
        first, second = one.get(name), other.get(name)
        if all(type(size) is int and size > 0 for size in (first, second)):
            total += log2(one[name] / other[name]) ** 2
        elif first != second:
            total += 4**2
    return total
