"""The supervisor's hold on a worker process: it asks, watches time and memory, and cleans up after it."""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from time import monotonic
from typing import Any

import psutil

from kernelmark.backend import Ecosystem
from kernelmark.errors import UsageError
from kernelmark.results.text import printable
from kernelmark.run.protocol import MARKER_SIZE, NOBODY, Fault, Marker

_SIGNALS = {number.value: number.name for number in signal.Signals}
_POLL_S = 0.05
_HARNESS_TIMEOUT_S = 1800  # for our own steps: importing a framework, making inputs, the oracle
_SHOWN_OUTPUT = 4096  # bytes of each worker's output that reach standard error


def available_memory() -> int:
    """What a worker may take before the machine, or its container, runs out."""
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # there may be no control group, or its limit may be "max"
        group = Path("/sys/fs/cgroup")
        used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())["anon"]
        available = min(available, int((group / "memory.max").read_text()) - int(used))
    return int(0.9 * available)


def _packages(ecosystem: Ecosystem) -> dict[str, str]:
    names = ["kernelmark", ecosystem.backend, *ecosystem.kernels, *ecosystem.workloads]
    specs = (find_spec(name.partition(":")[0].partition(".")[0]) for name in names)
    return {spec.name: spec.origin for spec in specs if spec and spec.origin}


class Process:
    def __init__(
        self, python: str, environment: Mapping[str, str], ecosystem: Ecosystem, timeout: float, memory: int
    ) -> None:
        self.timeout, self.memory = timeout, memory
        self.seconds = 0.0  # that the worker has spent on requests, by its own clock
        self.alive = True
        self._written, self._tail = 0, b""
        # The guard leads the worker's process group, and kills it when our end of its pipe closes. That happens
        # however we die, and works even if the worker is stuck inside a kernel or has children.
        self._guard = subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0)
        self._channel, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as shared:
            shared.truncate(MARKER_SIZE)
            self._marker = Marker(shared.fileno())
            descriptors = (theirs.fileno(), shared.fileno())
            boot = Path(__file__).with_name("boot.py")
            try:
                self._child = subprocess.Popen(
                    [python, "-u", boot, *map(str, descriptors), json.dumps(_packages(ecosystem))],
                    env={**os.environ, **environment, **ecosystem.environment},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=descriptors,
                    process_group=self._guard.pid,
                )
            except OSError as error:
                self._guard.communicate()
                self._channel.close()
                raise UsageError(f"can't run the interpreter {python}: {error.strerror}") from error
        with suppress(OSError):  # if Linux has to kill something, let it be the worker
            Path(f"/proc/{self._child.pid}/oom_score_adj").write_text("1000")
        assert self._child.stdout
        self._output = self._child.stdout
        os.set_blocking(self._output.fileno(), False)
        self._watch = psutil.Process(self._child.pid)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._channel, selectors.EVENT_READ)
        self._selector.register(self._output, selectors.EVENT_READ)

    def ask(self, request: str, *arguments: Any) -> Any:
        """Returns the answer, or raises a `Fault`; `alive` then says whether the worker survived it."""
        with suppress(OSError):  # a dead worker is noticed below
            self._channel.sendall(json.dumps([request, arguments]).encode() + b"\n")
        reply = json.loads(self._receive())
        self.seconds += reply["seconds"]
        if reply.get("broken"):
            self.close()
        if "usage" in reply:
            raise UsageError(reply["usage"])
        if "fault" in reply:
            raise Fault(**reply["fault"])
        return reply["value"]

    def _receive(self) -> bytearray:
        line = bytearray()
        step, since, watched = self._marker.read(), monotonic(), monotonic()
        while not line.endswith(b"\n"):
            for key, _ in self._selector.select(_POLL_S):
                if key.fileobj is self._output:
                    if not self._drain():
                        self._selector.unregister(self._output)
                    continue
                try:
                    line += (received := self._channel.recv(2**20))
                except ConnectionError:
                    received = b""
                if not received:
                    raise self._death()
            now = monotonic()
            if now - watched < _POLL_S or line:
                continue
            watched = now
            if self._marker.read() != step:
                step, since = self._marker.read(), now
            if self._child.poll() is not None:  # a child of its own may still hold the channel open
                raise self._death()
            limit = max(self.timeout, _HARNESS_TIMEOUT_S) if step[0] == NOBODY else self.timeout
            if now - since > limit:
                raise self._lost("timeout", f"no answer in {limit:g} s; --timeout sets the limit")
            with suppress(psutil.Error):
                if self._watch.memory_info().rss > self.memory:
                    raise self._lost("oom", f"stopped at {self.memory / 2**30:.1f} GiB, the memory available")
        return line

    def _drain(self) -> bool:
        """Pass on the start of the worker's output, and keep its end. False when there is no more."""
        try:
            chunk = os.read(self._output.fileno(), 2**20)
        except BlockingIOError:
            return False
        if (room := _SHOWN_OUTPUT - self._written) > 0:
            cut = "\n[further output from this worker is hidden]\n" if len(chunk) >= room else ""
            sys.stderr.write("\n".join(map(printable, (chunk[:room].decode(errors="replace") + cut).split("\n"))))
        self._written += len(chunk)
        self._tail = (self._tail + chunk)[-400:]
        return bool(chunk)

    def _death(self) -> Fault:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(2)
        code = self._child.returncode
        self._drain()
        if code is None:
            cause = "the worker closed its channel"
        elif code < 0:
            cause = f"the worker died of {_SIGNALS.get(-code, f'signal {-code}')}"
        else:
            cause = f"the worker exited with status {code}"
        last = self._tail.decode(errors="replace").strip().rpartition("\n")[2]
        return self._lost("crashed", f"{cause}; its last output: {last}" if last else cause)

    def _lost(self, status: str, message: str) -> Fault:
        self.close()
        return Fault(status, message, slot=self._marker.read()[0])

    def pause(self, paused: bool) -> None:
        """While another worker is timed, this one's thread pools must not spin."""
        self._child.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)

    def close(self) -> None:
        if not self.alive:
            return
        self.alive = False
        self._child.kill()
        self._guard.communicate()
        self._child.wait()
        for resource in (self._selector, self._channel, self._output):
            resource.close()
