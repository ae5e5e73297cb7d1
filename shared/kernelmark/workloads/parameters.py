"""A case's parameters: how they are declared, and how typed text or a file's values become them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import isfinite
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

from kernelmark.errors import UsageError, unknown

MAX_SIZE = 2**31 - 1
ALIASES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}


@dataclass(frozen=True)
class Derived:
    """A default that follows from other parameters."""

    text: str
    compute: Callable[[Any], Any]


def same_as(name: str) -> Derived:
    return Derived(name, lambda case: getattr(case, name))


def parameter(
    default: Any,
    about: str,
    *,
    least: int = 1,
    always: bool = False,
    when: tuple[str, str] | None = None,
    added: bool = False,
) -> Any:
    """Declare a field.

    A case's name shows it `always`, or else only off its default. It applies only `when` another field has some value.
    One that was `added` after its workload's release is no part of a case's identity at its default, so that stored
    rows and saved winners are still found.
    """
    metadata = {"about": about, "least": least, "always": always, "when": when, "added": added}
    return field(default=default, metadata=metadata)


def parse(name: str, value: Any, kind: Any, least: int) -> Any:
    """Convert one value to its field's type, or say what is wrong with it."""
    if isinstance(value, str):
        value = value.strip()
    if get_origin(kind) is UnionType:
        (kind,) = (option for option in get_args(kind) if option is not NoneType)
        if value in (None, "none"):
            return None
    if get_origin(kind) is Literal:
        if isinstance(value, str) and ALIASES.get(value) in get_args(kind):
            return ALIASES[value]
        if value not in get_args(kind):
            raise unknown(name, value, get_args(kind))
        return value
    if kind is bool:
        if str(value).lower() not in ("true", "false"):
            raise UsageError(f"{name} must be true or false, not {value!r}")
        return str(value).lower() == "true"
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else str(value).split(":")
        return tuple(parse(name, item, int, least) for item in items)
    try:
        number = float(str(value))
    except ValueError:
        raise UsageError(f"{name} must be a number, not {value!r}") from None
    if kind is float and isfinite(number):
        return number
    if kind is float:
        raise UsageError(f"{name} must be finite, not {value!r}")
    if not number.is_integer() or not least <= number <= MAX_SIZE:
        raise UsageError(f"{name} must be a whole number from {least} to {MAX_SIZE:,}, not {value!r}")
    return int(number)


def spell(value: Any) -> str:
    """A value as it is typed on the command line."""
    if isinstance(value, list | tuple):
        return ":".join(map(spell, value))
    return "none" if value is None else str(value)
