"""The devices that a run may use: this machine's, or a cluster's. Work is a function that takes a `Supervisor`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.used_code import Code

Result = TypeVar("Result")


class Pool(Protocol):
    @property
    def width(self) -> int:
        """How many pieces of work can run at once."""

    def map(self, work: Callable[[Supervisor, Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        """Results, as they finish."""

    def keep_to(self, device: str) -> None:
        """From now on, use only devices of this model."""

    def code(self) -> list[Code]:
        """What each kernel file has imported and read so far."""

    def changed(self, earlier: list[Code]) -> list[str]:
        """The names in an earlier result of `code` that now stand for something else."""

    def close(self) -> None: ...


def run_once(pool: Pool, work: Callable[[Supervisor], Result]) -> Result:
    """Do one piece of work, on any of the pool's devices."""
    (result,) = pool.map(lambda supervisor, _: work(supervisor), [None])
    return result


def agree(pool: Pool, value: Any) -> Any:
    """Where several hosts drive one mesh, the leader's JSON value."""
    return run_once(pool, lambda supervisor: supervisor.worker.agree(value))


class LocalPool:
    width = 1

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor

    def map(self, work: Callable[[Supervisor, Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        return (work(self.supervisor, item) for item in items)

    def keep_to(self, device: str) -> None:
        """There is only one."""

    def code(self) -> list[Code]:
        return self.supervisor.worker.code()

    def changed(self, earlier: list[Code]) -> list[str]:
        return self.supervisor.worker.changed(earlier)

    def close(self) -> None:
        self.supervisor.close()
