"""A worker in a process of its own. The supervisor watches its time and memory, and cleans up after it."""

import json
import os
import selectors
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from time import monotonic

import psutil

from kernelmark.backend import Ecosystem
from kernelmark.errors import UsageError
from kernelmark.measure.diagnosis import Diagnosis
from kernelmark.run.checkout import CHECKOUT
from kernelmark.run.control.connection import Connection
from kernelmark.run.control.stopwatch import Stopwatch
from kernelmark.run.control.worker_output import WorkerOutput
from kernelmark.run.control.worker_stack import WorkerStack
from kernelmark.run.marker import MARKER_SIZE, NOBODY, Marker
from kernelmark.run.protocol import Fault
from kernelmark.run.request import Interpreter

_BOOT = Path(__file__).parents[1] / "worker" / "boot.py"
_SIGNALS = {number.value: number.name for number in signal.Signals}
_POLL_S = 0.05
_EXIT_S = 10  # that a worker gets to exit by itself
_HARNESS_TIMEOUT_S = 1800  # for our own steps: importing a framework, making inputs, the oracle


def _packages(ecosystem: Ecosystem) -> dict[str, str]:
    """Where our own packages are, so that an interpreter that lacks them can import them."""
    names = ["kernelmark", ecosystem.backend, *ecosystem.kernels, *ecosystem.workloads]
    specs = (find_spec(name.partition(":")[0].partition(".")[0]) for name in names)
    return {spec.name: spec.origin for spec in specs if spec and spec.origin}


class Process(Connection):
    def __init__(
        self, interpreter: Interpreter, ecosystem: Ecosystem, timeout: float, memory: int, sources: Mapping[str, str]
    ) -> None:
        """`sources` holds the kernel files' texts, for the lines of a stack."""
        super().__init__(memory)
        self._sources = sources
        self.timeout = timeout
        self._busy = False  # whether a message is still unanswered, as after Ctrl-C
        # The guard leads the worker's process group, and kills it when our end of its pipe closes. That happens
        # however we die, and works even if the worker is stuck inside a kernel or has children.
        self._guard = subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0)
        self._stack = WorkerStack()
        self._channel, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as shared:
            shared.truncate(MARKER_SIZE)
            self._marker = Marker(shared.fileno())
            self._child = self._spawn(interpreter, ecosystem, (theirs.fileno(), shared.fileno(), self._stack.fileno()))
        with suppress(OSError):  # if Linux has to kill something, let it be the worker
            Path(f"/proc/{self._child.pid}/oom_score_adj").write_text("1000")

        assert self._child.stdout
        self._output = WorkerOutput(self._child.stdout)
        self._usage = psutil.Process(self._child.pid)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._channel, selectors.EVENT_READ)
        self._selector.register(self._output, selectors.EVENT_READ)

    def _spawn(
        self, interpreter: Interpreter, ecosystem: Ecosystem, descriptors: tuple[int, ...]
    ) -> subprocess.Popen[bytes]:
        checkout = {CHECKOUT: json.dumps(vars(interpreter.checkout))} if interpreter.checkout else {}
        try:
            return subprocess.Popen(
                [interpreter.python, "-u", _BOOT, *map(str, descriptors), json.dumps(_packages(ecosystem))],
                env={**os.environ, **interpreter.environment, **ecosystem.environment, **checkout},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                process_group=self._guard.pid,
            )
        except OSError as error:
            self._guard.communicate()
            self._channel.close()
            self._stack.close()
            raise UsageError(f"can't run the interpreter {interpreter.python}: {error.strerror}") from error

    def exchange(self, line: str) -> str:
        self._busy = True
        with suppress(OSError):  # a dead worker is noticed below
            self._channel.sendall(line.encode() + b"\n")

        reply = bytearray()
        step, stopwatch = self._marker.step, Stopwatch(monotonic())
        while not reply.endswith(b"\n"):
            reply += self._receive()
            now = monotonic()
            if reply or now - stopwatch.last_look < _POLL_S:
                continue
            if self._marker.step != step:
                step, stopwatch = self._marker.step, Stopwatch(now)
            stopwatch.look(now, self._is_stopped())
            self._require_healthy(stopwatch)
        self._busy = False
        return reply.decode()

    def _receive(self) -> bytes:
        """Wait briefly for more of the reply, and meanwhile pass on what the worker prints."""
        ready = [key.fileobj for key, _ in self._selector.select(_POLL_S)]
        if self._output in ready and not self._output.drain():
            self._selector.unregister(self._output)
        if self._channel not in ready:
            return b""
        with suppress(ConnectionError):
            if received := self._channel.recv(2**20):
                return received
        raise self._death()

    def _is_stopped(self) -> bool:
        with suppress(psutil.Error):
            return self._usage.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        return False

    def _require_healthy(self, step: Stopwatch) -> None:
        if self._child.poll() is not None:  # a child of its own may still hold the channel open
            raise self._death()
        limit = max(self.timeout, _HARNESS_TIMEOUT_S) if self._marker.slot == NOBODY else self.timeout
        if step.stopped_s > _HARNESS_TIMEOUT_S:  # such as by reading from a terminal, which would never end
            raise self._lost("timeout", f"the worker was stopped for {_HARNESS_TIMEOUT_S} s")
        if step.running_s > limit:
            raise self._lost("timeout", f"no answer in {limit:g} s; --timeout sets the limit")
        with suppress(psutil.Error):
            if self._usage.memory_info().rss > self.memory:
                raise self._lost("oom", f"stopped at {self.memory / 2**30:.1f} GiB, the memory available")

    def _death(self) -> Fault:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(2)
        code = self._child.returncode
        self._output.drain()
        if code is None:
            cause = "the worker closed its channel"
        elif code < 0:
            cause = f"the worker died of {_SIGNALS.get(-code, f'signal {-code}')}"
        else:
            cause = f"the worker exited with status {code}"
        last = self._output.last_line()
        return self._lost("crashed", f"{cause}; its last output: {last}" if last else cause)

    def _lost(self, status: str, message: str) -> Fault:
        if status == "timeout":
            self._stack.request(self._child)
        diagnosis = Diagnosis(stack=self._stack.lines(self._sources))
        self.close()
        return Fault(status, message, slot=self._marker.slot, diagnosis=diagnosis)

    def pause(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def interrupt(self) -> None:
        self._child.kill()

    def close_gently(self) -> None:
        try:
            if not self._busy:
                with suppress(Fault, UsageError, OSError, subprocess.TimeoutExpired):
                    self.commands.close()
                    self._channel.shutdown(socket.SHUT_WR)
                    self._child.wait(_EXIT_S)
        finally:
            self.close()

    def close(self) -> None:
        if not self.alive:
            return
        super().close()
        self._child.kill()
        self._guard.communicate()
        self._child.wait()
        for resource in (self._selector, self._channel, self._output, self._stack):
            resource.close()
