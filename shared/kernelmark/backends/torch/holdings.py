"""The modules that a function holds: as itself, as a method's owner, in a closure or in a global."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

_DEEPEST = 4  # functions that call functions, before the search gives up


def held_modules(value: Any) -> list[Any]:
    """The outermost ones only, each once."""
    return list(_search(value, _DEEPEST, set()))


def _search(value: Any, depth: int, seen: set[int]) -> Iterator[Any]:
    for leaf in tree_leaves(value):
        if id(leaf) in seen:
            continue
        seen.add(id(leaf))
        if isinstance(leaf, torch.nn.Module):
            yield leaf
        elif depth:
            yield from _search(_held_by(leaf), depth - 1, seen)


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__self__]
    if not inspect.isfunction(value):
        return []
    held = [value.__globals__.get(name) for name in value.__code__.co_names] + list(value.__defaults__ or ())
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            held.append(cell.cell_contents)
    return [one for one in held if callable(one)]
