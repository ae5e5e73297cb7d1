"""Write down when a configuration is legal, as conditions that need neither the kernel nor Kernelmark.

The kernel's own hooks are run on a stand-in for a case, whose sizes record every test that is made of them. Any other
shape that passes the same tests takes the same path through the hooks, and so gets the same answer. Whatever can't be
followed, such as a size handed to C code, becomes a test for that exact value.

A condition is a Python expression over `shape`, a dict of the case's parameters.
"""

import inspect
import operator
from collections.abc import Callable
from functools import cached_property
from math import floor, isfinite
from types import FunctionType
from typing import Any

import numpy as np

from kernelmark.workloads import Case
from kernelmark.workloads.shapes import frozen, shape_of

_MOST_CONDITIONS, _LONGEST_CONDITION = 40, 400


def _literal(value: Any) -> str:
    return f"({value!r})" if isinstance(value, int | float) and value < 0 else repr(value)


def _lookup(name: str) -> str:
    return f"shape[{name!r}]"


def _has_value(name: str, value: Any) -> str:
    return f"shape.get({name!r}) is None" if value is None else f"{_lookup(name)} == {frozen(value)!r}"


def exactly(case: Case) -> list[str]:
    """The conditions that only this case's shape meets."""
    absent = dict.fromkeys(field.name for field in case.parameters())
    return [_has_value(name, value) for name, value in shape_of(absent | case.params).items()]


def _arithmetic(symbol: str, apply: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: "Traced", other: Any) -> Any:
        right, right_text = _operand(other)
        if right_text is None:
            return apply(other, self.pin()) if reflected else apply(self.pin(), other)
        left, left_text = self.value, self.text
        if reflected:
            left, left_text, right, right_text = right, right_text, left, left_text
        result = Traced(apply(left, right), f"({left_text} {symbol} {right_text})", self.conditions)
        if symbol in ("/", "//", "%") and (reflected or type(other) is Traced):
            self.conditions.append(f"{right_text} != 0")
        return result

    return method


def _comparison(symbol: str, opposite: str, apply: Callable[[Any, Any], Any]) -> Any:
    def method(self: "Traced", other: Any) -> Any:
        value, text = _operand(other)
        if text is None:
            return apply(self.pin(), other)
        outcome = apply(self.value, value)
        self.conditions.append(f"{self.text} {symbol if outcome else opposite} {text}")
        return outcome

    return method


def _pinned(apply: Callable[..., Any]) -> Any:
    return lambda self, *arguments: apply(self.pin(), *arguments)


def _operand(other: Any) -> tuple[Any, str | None]:
    """A number and its expression. Anything else has no expression."""
    if type(other) is Traced:
        return other.value, other.text
    value = other.item() if isinstance(other, np.generic) else other
    return value, _literal(value) if type(value) in (bool, int, float) and isfinite(value) else None


class Traced:
    """A number that knows its own expression, and adds to `conditions` whenever anything depends on its value."""

    def __init__(self, value: Any, text: str, conditions: list[str]) -> None:
        self.value, self.text, self.conditions = value, text, conditions

    def pin(self) -> Any:
        self.conditions.append(f"{self.text} == {_literal(self.value)}")
        return self.value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(size, int)` holds."""
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.value, name)
        self.pin()
        return found

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> "Traced":
        return Traced(-self.value, f"(-{self.text})", self.conditions)

    def __floor__(self) -> Any:
        return Traced(floor(self.value), f"int({self.text} // 1)", self.conditions)

    def __ceil__(self) -> Any:
        return -(-self).__floor__()

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    __add__, __radd__ = _arithmetic("+", operator.add), _arithmetic("+", operator.add, reflected=True)
    __sub__, __rsub__ = _arithmetic("-", operator.sub), _arithmetic("-", operator.sub, reflected=True)
    __mul__, __rmul__ = _arithmetic("*", operator.mul), _arithmetic("*", operator.mul, reflected=True)
    __mod__, __rmod__ = _arithmetic("%", operator.mod), _arithmetic("%", operator.mod, reflected=True)
    __and__, __rand__ = _arithmetic("&", operator.and_), _arithmetic("&", operator.and_, reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("/", operator.truediv), _arithmetic("/", operator.truediv, reflected=True)
    __floordiv__ = _arithmetic("//", operator.floordiv)
    __rfloordiv__ = _arithmetic("//", operator.floordiv, reflected=True)
    __pow__, __rshift__ = _arithmetic("**", operator.pow), _arithmetic(">>", operator.rshift)
    __lshift__ = _arithmetic("<<", operator.lshift)

    __lt__, __ge__ = _comparison("<", ">=", operator.lt), _comparison(">=", "<", operator.ge)
    __gt__, __le__ = _comparison(">", "<=", operator.gt), _comparison("<=", ">", operator.le)
    __eq__, __ne__ = _comparison("==", "!=", operator.eq), _comparison("!=", "==", operator.ne)

    __index__, __int__, __float__ = _pinned(operator.index), _pinned(int), _pinned(float)
    __hash__, __round__, __abs__ = _pinned(hash), _pinned(round), _pinned(abs)
    __str__, __repr__, __format__ = _pinned(str), _pinned(repr), _pinned(format)


def _stand_in(case: Case, conditions: list[str]) -> Any:
    """Something to use as the case. Its properties and methods run on the stand-in too, so their tests count."""
    params = case.params
    unset = {f.name for f in case.parameters() if f.name not in params and getattr(case, f.name) == f.default}

    def parameter(name: str) -> Any:
        value = params[name]
        if type(value) is not int:
            conditions.append(_has_value(name, value))
            return value
        conditions.append(f"{_lookup(name)} is not None")
        return Traced(value, _lookup(name), conditions)

    def whole() -> Case:
        conditions.extend(exactly(case))
        return case

    class StandIn:
        def __getattribute__(self, name: str) -> Any:
            if name == "__class__":
                return type(case)
            if name in params:
                return params[name] if name == "seed" else parameter(name)
            if name in unset:
                conditions.append(_has_value(name, None))
                return getattr(case, name)
            member = inspect.getattr_static(type(case), name, None)
            if isinstance(member, cached_property):
                return member.func(self)
            if isinstance(member, property | FunctionType):
                return member.__get__(self)
            of_the_class = hasattr(type(case), name) and not inspect.isdatadescriptor(member)
            if of_the_class and name not in vars(case):
                return getattr(type(case), name)
            return getattr(whole(), name)  # it may have been computed from any of the parameters

        def __hash__(self) -> int:
            return hash(whole())

        def __eq__(self, other: object) -> bool:
            return whole() == other

        def __repr__(self) -> str:
            return repr(whole())

    return StandIn()


def conditions_of(is_legal: Callable[[Any], bool], case: Case) -> list[str] | None:
    """None if `is_legal(case)` is false. Otherwise conditions that the case meets, and that make any shape legal."""
    if not is_legal(case):
        return None
    recorded: list[str] = []
    try:
        followed = is_legal(_stand_in(case, recorded))
    except Exception:  # the hook took the real case, so the stand-in is at fault
        followed = False
    conditions = list(dict.fromkeys(recorded))
    short = len(conditions) <= _MOST_CONDITIONS and all(len(text) <= _LONGEST_CONDITION for text in conditions)
    return conditions if followed and short else exactly(case)
