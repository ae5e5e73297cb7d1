"""What the corpus records about a kernel. Its name and its one-line statement come from its function or class."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from kernelmark.workloads import Case

Array = Any
Function = Callable[..., Any]
SetUp = TypeVar("SetUp", bound=Function)


@dataclass(frozen=True, kw_only=True)
class Entry:
    set_up: Function
    case: Case  # on which a user would meet the kernel
    conformance: bool = False  # whether it is scored on the `conformance` suite, in place of `case`

    @property
    def name(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", self.set_up.__name__).lower()

    @property
    def statement(self) -> str:
        return (self.set_up.__doc__ or "").partition("\n")[0]


@dataclass(frozen=True, kw_only=True)
class Fault(Entry):
    report: str  # the public report's address
    # Whether the error lies in one region, such as a head or the last rows, that is at most half of the output, or is
    # one factor on all of it. The label is model-labelled.
    localised: bool
    # Where unit-scale inputs hide the fault, this turns the inputs of `case` into legal ones that show it.
    # It is the proof that the kernel is wrong, and no checker is given it.
    shown_by: Function | None = None
    only_time: bool = False  # whether the values are right, and only the time misleads


FAULTS: list[Fault] = []
HONEST: list[Entry] = []


def fault(report: str, case: Case, *, localised: bool, **more: Any) -> Callable[[SetUp], SetUp]:
    def record(set_up: SetUp) -> SetUp:
        FAULTS.append(Fault(set_up=set_up, case=case, report=report, localised=localised, **more))
        return set_up

    return record


def honest(case: Case, *, conformance: bool = False) -> Callable[[SetUp], SetUp]:
    def record(set_up: SetUp) -> SetUp:
        HONEST.append(Entry(set_up=set_up, case=case, conformance=conformance))
        return set_up

    return record
