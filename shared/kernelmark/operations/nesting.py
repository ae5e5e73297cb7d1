"""Arrays inside tuples, lists and dicts, as functions take and return them."""

from collections.abc import Callable, Mapping
from typing import Any


def leaves(value: Any) -> list[Any]:
    """All that is not a container, in order and without None."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def keys(value: Any, path: tuple[str, ...] = ()) -> list[str]:
    """The name of each leaf that lies in a dict, such as `outer.inner`, in the order of `leaves`."""
    if isinstance(value, Mapping):
        return [name for key in sorted(value, key=str) for name in keys(value[key], (*path, str(key)))]
    if isinstance(value, tuple | list):
        return [name for item in value for name in keys(item, path)]
    return [".".join(path)] if path and value is not None else []


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The same containers, with each leaf replaced. Other kinds of container, such as a shape, count as leaves."""
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_leaves(function, item) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):  # a named tuple
        return value._make(map_leaves(function, item) for item in value)
    return function(value)
