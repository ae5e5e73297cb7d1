"""The protocol's messages as lines of JSON. The annotations in `protocol.py` say how to read each value back.

JSON serves because the two ends may run different versions of Python and NumPy.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from kernelmark.run.protocol import Commands, Reply

Reader = Callable[[Any], Any]


def _as_json(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value.item() if isinstance(value, np.generic) else repr(value)


def _unchanged(value: Any) -> Any:
    return value


def _read_each(kinds: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    return [_reader(kind)(value) for kind, value in zip(kinds, values, strict=True)]


@cache
def _reader(kind: Any) -> Reader:
    """A function that turns a JSON value back into this type."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        (present,) = (part for part in parts if part is not NoneType)
        return lambda value: None if value is None else _reader(present)(value)
    if origin is list or (origin is tuple and parts[-1] is Ellipsis):
        return lambda values: origin(map(_reader(parts[0]), values))
    if origin is tuple:
        return lambda values: tuple(_read_each(parts, values))
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return lambda values: kind(**{name: _reader(hints[name])(value) for name, value in values.items()})
    if isinstance(kind, type) and issubclass(kind, tuple):  # a NamedTuple, which JSON holds as a list
        kinds = list(get_type_hints(kind).values())
        return lambda values: kind(*_read_each(kinds, values))
    return _unchanged


@cache
def _signature(command: str) -> tuple[list[Any], Any]:
    """The types of a command's arguments, and of its result."""
    *arguments, result = get_type_hints(getattr(Commands, command)).values()
    return arguments, result


def write_message(command: str, arguments: Sequence[Any]) -> str:
    return json.dumps([command, arguments], default=_as_json)


def read_message(line: str) -> tuple[str, list[Any]]:
    command, arguments = json.loads(line)
    return command, _read_each(_signature(command)[0], arguments)


def write_reply(reply: Reply) -> str:
    return json.dumps(reply, default=_as_json)


def read_reply(command: str, line: str) -> Reply:
    reply: Reply = _reader(Reply)(json.loads(line))
    if reply.value is None:
        return reply
    return replace(reply, value=_reader(_signature(command)[1])(reply.value))
