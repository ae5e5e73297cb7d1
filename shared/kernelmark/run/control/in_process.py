"""A worker that lives in the caller's own process. Nothing protects the caller from a crash or a hang."""

from kernelmark.run.control.connection import Connection
from kernelmark.run.marker import Marker
from kernelmark.run.worker.answering import answer
from kernelmark.run.worker.server import Server


class InProcess(Connection):
    def __init__(self, memory: int, server: Server | None = None) -> None:
        super().__init__(memory)
        self.server = server or Server(Marker())

    def exchange(self, line: str) -> str:
        return answer(self.server, line)
