"""A worker's life: start one when it is needed, and start another, just like it, after it has gone."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random
from time import sleep
from typing import Any

import psutil

from kernelmark.backend import Settings, find_ecosystem
from kernelmark.errors import UsageError
from kernelmark.run.control.connection import Connection
from kernelmark.run.control.process import Process
from kernelmark.run.marker import USER_FILE
from kernelmark.run.protocol import Fault, Peaks, WorkerInfo
from kernelmark.run.request import Interpreter, Request


def available_memory() -> int:
    """What a worker may take before the machine, or its container, runs out."""
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # there may be no control group, or its limit may be "max"
        group = Path("/sys/fs/cgroup")
        used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())["anon"]
        available = min(available, int((group / "memory.max").read_text()) - int(used))
    return int(0.9 * available)


class Worker:
    """At most one live worker on a device. It is a process, unless `start` makes another kind from a memory limit."""

    def __init__(
        self,
        request: Request,
        interpreter: Interpreter | None = None,
        start: Callable[[int], Connection] | None = None,
    ) -> None:
        self.request = request
        self.interpreter = interpreter or Interpreter()
        self.ecosystem = find_ecosystem(request.backend)
        for name, value in self.ecosystem.environment.items():
            if self.interpreter.environment.get(name, value) != value:
                raise UsageError(f"the {request.backend} backend always runs with {name}={value}")

        self.rng = Random()  # for the order of samples; each new worker seeds it
        self.has_run: set[str] = set()  # the keys of the candidates that have run in the live worker
        self._start = start or self._start_process
        self._connection: Connection | None = None
        self._info: WorkerInfo | None = None
        self._peaks: Peaks | None = None

    def _start_process(self, memory: int) -> Connection:
        return Process(self.interpreter, self.ecosystem, self.request.timeout, memory)

    def connect(self) -> Connection:
        """The live worker, with its backend open. One is started if there is none."""
        if self._connection is None or not self._connection.alive:
            limit = self.request.max_memory
            self._connection = self._start(int(limit * 2**30) if limit else available_memory())
            self.has_run.clear()
            try:
                self._open(self._connection)
            except BaseException:
                self._connection.close()
                raise
        return self._connection

    def _open(self, connection: Connection) -> None:
        request, first = self.request, self._info
        # A later worker must match what the rows say, whatever a kernel broke.
        chosen = first or request
        settings = Settings(device=request.device, timer=chosen.timer, cache=chosen.cache)
        try:
            info = connection.commands.open(self.ecosystem, settings, request.sources, connection.memory)
        except Fault as fault:
            stage = "load the kernel files" if fault.slot == USER_FILE else f"start the {request.backend} backend"
            raise UsageError(f"can't {stage}: {fault.message}") from fault
        if first and info.device.name != first.device.name:
            raise UsageError(f"{first.device.name} is gone; once it is back, --resume goes on")
        self._info = first or info
        self.rng = Random(info.seed)

    def fetch_info(self) -> WorkerInfo:
        """What the first worker reported. One is started if none has been."""
        if self._info is None:
            self.connect()
        assert self._info
        return self._info

    def measure_peaks(self) -> None:
        if self._peaks is None:
            try:
                self._peaks = self.connect().commands.peaks()
            except Fault:  # such as too little memory; the rows then have no peak
                self._peaks = Peaks({}, None)

    def known_peaks(self) -> Peaks:
        """The measured peaks, or else those that the device states."""
        device = self.fetch_info().device
        return self._peaks or Peaks(device.peak_flops, device.peak_bandwidth)

    def agree(self, value: Any) -> Any:
        """The leading host's JSON value."""
        return self.connect().commands.agree(value) if self.fetch_info().device.hosts > 1 else value

    def close_if_used(self) -> None:
        """See that the next kernel finds a worker in which no other has run."""
        if self.has_run:
            self.close()

    def close(self) -> None:
        connection, device = self._connection, self._info and self._info.device
        if not (connection and connection.alive):
            return
        if device and device.hosts > 1:
            sleep(1)  # one worker's death aborts the others, which may not yet have passed on their last reply
        if device and not device.shareable:
            connection.close_gently()  # a killed worker would leave the device's lock behind
        else:
            connection.close()  # a framework can take a second to exit by itself
