"""Where stations are: this machine, or a cluster. Work is a function whose first argument is a station."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from kernelmark.run.request import Interpreter, Request
from kernelmark.run.station import Station

Result = TypeVar("Result")


class Site(Protocol):
    @property
    def width(self) -> int:
        """How many pieces of work can run at once."""

    def map(self, work: Callable[[Station, Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        """Results, as they finish."""

    def keep_to(self, device: str) -> None:
        """From now on, use only devices of this model."""

    def close(self) -> None: ...


def call(site: Site, work: Callable[[Station], Result]) -> Result:
    (result,) = site.map(lambda station, _: work(station), [None])
    return result


class Local:
    width = 1

    def __init__(self, request: Request, interpreter: Interpreter | None = None) -> None:
        self.station = Station(request, interpreter)

    def map(self, work: Callable[[Station, Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        return (work(self.station, item) for item in items)

    def keep_to(self, device: str) -> None:
        """There is only one."""

    def close(self) -> None:
        self.station.close()
