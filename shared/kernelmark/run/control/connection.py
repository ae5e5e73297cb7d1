"""The supervisor's end of the protocol, wherever the worker lives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from kernelmark.errors import UsageError
from kernelmark.run import wire
from kernelmark.run.protocol import Commands


class _Sender:
    """Turns each call of a method into a message of that name."""

    def __init__(self, send: Callable[..., Any]) -> None:
        self._send = send

    def __getattr__(self, command: str) -> Callable[..., Any]:
        return partial(self._send, command)


class Connection(ABC):
    """After a `Fault` from one of the `commands`, `alive` says whether the worker survived it."""

    def __init__(self, memory: int) -> None:
        self.memory = memory  # the bytes that the worker may use
        self.alive = True
        self.seconds = 0.0  # that the worker has spent on messages, by its own clock

    @property
    def commands(self) -> Commands:
        return cast(Commands, _Sender(self._send))

    def _send(self, command: str, *arguments: Any) -> Any:
        reply = wire.read_reply(command, self.exchange(wire.write_message(command, arguments)))
        self.seconds += reply.seconds
        if reply.device_broken:
            self.close()
        if reply.usage_error is not None:
            raise UsageError(reply.usage_error)
        if reply.fault:
            raise reply.fault
        return reply.value

    @abstractmethod
    def exchange(self, line: str) -> str:
        """Deliver a message, and return its reply. Raises a `Fault` if the worker is lost meanwhile."""

    def pause(self) -> None:  # noqa: B027
        """Stop the worker until `resume`, so that its thread pools can't spin while another worker is timed."""

    def resume(self) -> None: ...  # noqa: B027

    def interrupt(self) -> None:  # noqa: B027
        """End the worker, so that another thread's message to it fails at once."""

    def close_gently(self) -> None:
        """Let the worker hand its device back before it goes."""
        self.close()

    def close(self) -> None:
        self.alive = False
