"""The worker process: it owns the device, and answers the supervisor's requests, one JSON line each.

It needs only NumPy and its framework.
"""

import json
import os
import platform
import secrets
import socket
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from time import perf_counter
from typing import Any

import numpy as np

from kernelmark import __version__
from kernelmark.backend import Backend, Ecosystem, Settings
from kernelmark.errors import Unsupported, UsageError, unknown
from kernelmark.registry import KERNELS, Config, Kernel
from kernelmark.run import user_code
from kernelmark.run.bench import Bench
from kernelmark.run.protocol import NOBODY, Fault, Marker
from kernelmark.workloads import Case, Gram, workloads_of


class Server:
    """Each public method is a request. Those that it lacks go to the current case's `Bench`."""

    def __init__(self, marker: Marker) -> None:
        self.marker = marker
        self.bench: Bench | None = None

    def open(
        self, ecosystem: dict[str, Any], settings: dict[str, Any], sources: dict[str, str], host_memory: int
    ) -> dict[str, Any]:
        self.ecosystem = Ecosystem(**ecosystem)
        self.workloads = workloads_of(self.ecosystem)
        self.backend: Backend = resolve_name(self.ecosystem.backend)(Settings(**settings))
        self.backend.host_memory = host_memory
        for module in self.ecosystem.kernels:
            import_module(module)
        shipped = set(KERNELS)
        for path, source in sources.items():
            self._load(path, source)
        versions = {"python": platform.python_version(), "kernelmark": __version__, "numpy": np.__version__}
        return {
            "device": asdict(self.backend.device) | {"versions": versions | self.backend.device.versions},
            "timer": self.backend.timer,
            "cache": self.backend.cache,
            "shortest_sample_ns": self.backend.shortest_sample_ns,
            "host_memory": self.backend.agree(host_memory),
            "platform": f"{platform.system()} {platform.machine()}",
            "neighbours": user_code.neighbours_digest(),
            "seed": self.backend.agree(secrets.randbits(32)),
            "kernels": [
                {
                    "name": k.name,
                    "workload": k.workload,
                    "baseline": k.baseline,
                    "options": k.options,
                    "tunable": bool(k.space),
                    "loaded": key not in shipped,
                }
                for key, k in KERNELS.items()
                if k.backend == self.ecosystem.name
            ],
        }

    def _load(self, path: str, source: str) -> None:
        known = set(KERNELS)
        with self.marker.running(0):
            user_code.load(path, source)
        added = [kernel for key, kernel in KERNELS.items() if key not in known]
        here = [kernel for kernel in added if kernel.backend == self.ecosystem.name]
        if not here:
            others = ", ".join(sorted({kernel.backend for kernel in added}))
            hint = f"its kernels are for --backend {others}" if others else "use @kernelmark.kernel(WORKLOAD)"
            raise UsageError(f"{Path(path).name} registers no {self.ecosystem.name} kernel; {hint}")
        for kernel in here:
            if kernel.workload not in self.workloads:
                raise UsageError(f"{Path(path).name}: {unknown('workload', kernel.workload, self.workloads)}")

    def _find(self, workload: str, params: dict[str, Any], name: str) -> tuple[Case, Kernel]:
        return self.workloads[workload].create(params), KERNELS[self.ecosystem.name, workload, name]

    def configure(self, workload: str, params: dict[str, Any], name: str, chosen: list[Config]) -> list[Any]:
        """For each partial configuration: the whole of it, why it is illegal, and any known fault."""
        case, kernel = self._find(workload, params, name)
        with self.marker.running(0):
            configs = _portable([kernel.complete(case, self.backend, config) for config in chosen])
            reasons = [(config, kernel.ask(kernel.illegal, case, self.backend, config)) for config in configs]
            return [
                (c, why, None if why else kernel.ask(kernel.known_fault, case, self.backend, c)) for c, why in reasons
            ]

    def space(self, workload: str, params: dict[str, Any], name: str, pinned: dict[str, list[Any]]) -> list[Config]:
        case, kernel = self._find(workload, params, name)
        with self.marker.running(0):
            return _portable(kernel.configs(case, self.backend, pinned))

    def begin(self, workload: str, params: dict[str, Any]) -> None:
        """Start on a case. Its inputs and their answer are kept while it stays the same."""
        case = self.workloads[workload].create(params)
        if self.bench is None or self.bench.case != case:
            self.bench = None
            self.bench = Bench(self.backend, self.marker, case)
        self.bench.slots.clear()

    def check(self, slot: int, name: str, config: Config, timed: bool) -> dict[str, Any]:
        assert self.bench
        return self.bench.check(slot, KERNELS[self.ecosystem.name, self.bench.case.workload, name], config, timed)

    def peaks(self) -> tuple[dict[str, float], float | None]:
        return self.backend.peaks()

    def agree(self, value: Any) -> Any:
        return value

    def answer(self, request: str, arguments: list[Any]) -> dict[str, Any]:
        start = perf_counter()
        self.marker.set(NOBODY)
        # A worker's death is the one event that hosts can't agree on, so it can put their supervisors out of step.
        if request not in ("open", "agree") and self.backend.agree([request, arguments]) != [request, arguments]:
            return {"usage": "the hosts are out of step; start the command on all again, with --resume", "seconds": 0}
        try:
            reply = {"value": (getattr(self, request, None) or getattr(self.bench, request))(*arguments)}
        except UsageError as error:
            reply = {"usage": str(error)} if request in ("open", "space") else self._fault(error)
        except Exception as error:
            reply = {"usage": user_code.describe(error)} if request == "open" else self._fault(error)
        self.marker.set(NOBODY)
        reply["seconds"] = perf_counter() - start
        return reply if request == "open" or reply.get("broken") else self.backend.agree(reply)

    def _fault(self, error: Exception) -> dict[str, Any]:
        slot = self.marker.read()[0]
        if isinstance(error, Fault):
            return {"fault": vars(error)}
        if isinstance(error, Unsupported):
            return {"fault": vars(Fault("unsupported", str(error), slot, certain=True))}
        if self.backend.is_out_of_memory(error):
            return {"fault": vars(Fault("oom", user_code.describe(error), slot, certain=self.bench is None))}
        return {"fault": vars(Fault("error", user_code.describe(error), slot)), "broken": not self._responds()}

    def _responds(self) -> bool:
        """Whether the device still works. After some errors, such as CUDA's illegal address, it never will."""
        try:
            self.backend.download(self.backend.upload(Gram(rows=1, cols=4).inputs(0)[0]))
        except Exception:
            return False
        return True


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else repr(value)


def _portable(configs: list[Config]) -> list[Config]:
    """Configurations travel as JSON, so a value that JSON would change must not get that far."""

    def number(value: Any) -> Any:
        if not isinstance(value, np.generic):
            raise TypeError(f"an option must be a number, text, a list, True, False or None, not {value!r}")
        return value.item()

    return json.loads(json.dumps(configs, default=number, allow_nan=False))


def serve(channel: int, marker: int) -> None:
    server = Server(Marker(marker))
    connection = socket.socket(fileno=channel)
    connection.set_inheritable(False)
    status = 0
    try:
        for line in connection.makefile("rb"):
            reply = server.answer(*json.loads(line))
            connection.sendall(json.dumps(reply, default=_plain).encode() + b"\n")
    except BaseException as error:
        print(user_code.describe(error), file=sys.stderr, flush=True)
        status = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1
    os._exit(status)  # a kernel's leftover threads must not keep the process alive
