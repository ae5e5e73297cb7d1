"""A worker's life: start one when it is needed, and start another, just like it, after it has gone."""

from collections.abc import Callable
from dataclasses import replace
from random import Random
from time import sleep
from typing import Any

from kernelmark.backend import Ecosystem, Settings, find_ecosystem
from kernelmark.errors import UsageError
from kernelmark.measure.contract import failures
from kernelmark.run.control.code_log import CodeLog
from kernelmark.run.control.connection import Connection
from kernelmark.run.control.memory import available_memory
from kernelmark.run.control.process import Process
from kernelmark.run.marker import USER_FILE
from kernelmark.run.protocol import Fault, Peaks, UserFiles, WorkerInfo
from kernelmark.run.request import Interpreter, Request
from kernelmark.run.used_code import Code

BUSY_PAUSES_S = (2, 4, 8)  # between attempts to open a busy device


class Worker:
    """At most one live worker on a device. It is a process, unless `start` makes another kind from a memory limit."""

    def __init__(
        self,
        request: Request,
        interpreter: Interpreter | None = None,
        start: Callable[[int], Connection] | None = None,
        ecosystem: Ecosystem | None = None,
    ) -> None:
        self.request = request
        self.interpreter = interpreter or Interpreter()
        self.ecosystem = ecosystem or find_ecosystem(request.backend)
        for name, value in self.ecosystem.environment.items():
            if self.interpreter.environment.get(name, value) != value:
                raise UsageError(f"the {request.backend} backend always runs with {name}={value}")

        self.files = self.interpreter.files or UserFiles(request.sources)
        self._log: CodeLog | None = None
        if self.files.sources and not start:  # the watch can't be undone, so it stays out of a caller's own process
            self._log = CodeLog(list(self.files.sources))
            self.files = replace(self.files, log=self._log.path)

        self.rng = Random()  # for the order of samples; each new worker seeds it
        self.has_run: set[str] = set()  # the keys of the candidates that have run in the live worker
        self._start = start or self._start_process
        self._connection: Connection | None = None
        self._info: WorkerInfo | None = None
        self._peaks: Peaks | None = None
        self._timer_checked = False
        self.timer_problem: str | None = None  # why its times can't be believed, once `timer_is_sound` has found that

    def _start_process(self, memory: int) -> Connection:
        return Process(self.interpreter, self.ecosystem, self.request.timeout, memory, self.files.sources)

    def connect(self) -> Connection:
        """The live worker, with its backend open. One is started if there is none."""
        if self._connection is None or not self._connection.alive:
            self.has_run.clear()
            self._connection = self._start_when_free()
        return self._connection

    def _start_when_free(self) -> Connection:
        """Each attempt is a new worker, because a framework remembers that its device failed to open."""
        for pause_s in BUSY_PAUSES_S:
            try:
                return self._start_and_open()
            except UsageError as error:
                if not any(words in str(error) for words in self.ecosystem.busy):
                    raise
            sleep(pause_s)
        return self._start_and_open()

    def _start_and_open(self) -> Connection:
        limit = self.request.max_memory
        connection = self._start(int(limit * 2**30) if limit else available_memory())
        try:
            self._open(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _open(self, connection: Connection) -> None:
        request, first = self.request, self._info
        # A later worker must match what the rows say, whatever a kernel broke.
        chosen = first or request
        settings = Settings(device=request.device, timer=chosen.timer, cache=chosen.cache)
        try:
            info = connection.commands.open(self.ecosystem, settings, self.files, connection.memory)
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

    def timer_is_sound(self) -> bool:
        """An accelerator's timer is checked once, before its first sample. A CPU's is the host's own clock."""
        if not self._timer_checked and self.fetch_info().device.kind != "cpu":
            try:
                problems = [f"{f.check}: {f.detail}" for f in failures(self.connect().commands.check_timer())]
            except Fault as fault:
                problems = [fault.message]
            if problems:
                timer = self.fetch_info().timer
                advice = "`kernelmark doctor --check` tells more" + ("" if timer == "host" else "; try --timer host")
                self.timer_problem = f"the {timer} timer failed its checks ({problems[0]}); {advice}"
        self._timer_checked = True
        return self.timer_problem is None

    def code(self) -> list[Code]:
        """What each kernel file has imported and read so far, in any of the workers."""
        return self._log.code() if self._log else []

    def changed(self, earlier: list[Code]) -> list[str]:
        """The names in an earlier result of `code` that now stand for something else."""
        was_closed = not (self._connection and self._connection.alive)
        records = zip(self.files.sources, earlier, strict=False)
        names = [name for file, code in records for name in self.connect().commands.changed(file, code)]
        if was_closed:  # the device may be another worker's turn
            self.close()
        return names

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
