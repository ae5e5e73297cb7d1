"""The worker's end of the protocol. Each public method is one of its `Commands`, where it is described."""

import json
import platform
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

import numpy as np

from kernelmark import __version__
from kernelmark.backend import Backend, Ecosystem, Settings, Timing
from kernelmark.measure import contract
from kernelmark.measure.diagnosis import Diagnosis
from kernelmark.registry import KERNELS, Config, Kernel
from kernelmark.run.marker import USER_FILE, Marker
from kernelmark.run.protocol import (
    CaseKey,
    CheckedCalls,
    Configured,
    DeviceState,
    FirstCheck,
    KernelInfo,
    Peaks,
    Slot,
    UserFiles,
    WorkerInfo,
)
from kernelmark.run.used_code import Code
from kernelmark.run.worker import checking, explaining, repeating, timing
from kernelmark.run.worker.active_case import ActiveCase, Lingering
from kernelmark.run.worker.legality.rules import rule_for
from kernelmark.run.worker.own_state import own_state
from kernelmark.run.worker.registering import Offer
from kernelmark.run.worker.user_code import UserCode
from kernelmark.workloads import Case, workloads_of
from kernelmark.workloads.described import DescribedCase


class Server:
    backend: Backend
    user_code: UserCode
    offer: Offer
    _lingering: Lingering

    def __init__(self, marker: Marker) -> None:
        self.marker = marker
        self.closed = False
        self.last_error: Exception | None = None  # for a caller in the same process
        self._running: dict[Slot, tuple[str, str]] = {}  # the kernel in each slot
        self._active: ActiveCase | None = None

    @property
    def has_case(self) -> bool:
        return self._active is not None

    @property
    def active(self) -> ActiveCase:
        assert self._active, "`begin` comes first"
        return self._active

    def open(self, ecosystem: Ecosystem, settings: Settings, files: UserFiles, host_memory: int) -> WorkerInfo:
        self._ecosystem, self._settings = ecosystem, settings
        self.backend = resolve_name(ecosystem.backend)(settings)
        self.backend.host_memory = host_memory
        for module in ecosystem.kernels:
            import_module(module)
        self._watch_new_threads()
        self.user_code = UserCode(files, frameworks=["numpy", *self.backend.device.versions])
        self.offer = Offer(self.backend, ecosystem.name, workloads_of(ecosystem), KERNELS.values())
        with self.marker.running(USER_FILE):
            self.offer.load(self.user_code)
        if files.sources:
            self.marker.on_kernel = self._enter
        return self.describe()

    def _watch_new_threads(self) -> None:
        """From now on, a thread that starts is a kernel's."""
        self.backend.start_threads()
        self._lingering = Lingering()

    def _enter(self, slot: Slot) -> None:
        """Let the code that is about to run find its own file's neighbours."""
        if slot in self._running:
            self.user_code.enter(self.offer.file_of(*self._running[slot]))

    def describe(self) -> WorkerInfo:
        backend, offer = self.backend, self.offer
        versions = {"python": platform.python_version(), "kernelmark": __version__, "numpy": np.__version__}
        return WorkerInfo(
            device=replace(backend.device, versions=versions | backend.device.versions),
            timer=backend.timer,
            cache=backend.cache,
            shortest_sample_ns=backend.shortest_sample_ns,
            host_memory=backend.agree(backend.host_memory),
            platform=f"{platform.system()} {platform.machine()}",
            seed=backend.agree(secrets.randbits(32)),
            kernels=[_kernel_info(kernel, offer.kernel_files.get(key)) for key, kernel in offer.kernels.items()],
            workloads=[workload.info for workload in offer.workloads.values() if issubclass(workload, DescribedCase)],
        )

    def _make(self, case: CaseKey) -> Case:
        return self.offer.workloads[case.workload].create(case.params)

    def changed(self, file: str, code: Code) -> list[str]:
        return self.user_code.changed(file, code)

    def peaks(self) -> Peaks:
        return Peaks(*self.backend.peaks())

    def check_timer(self) -> list[contract.Finding]:
        return contract.check_timer(self.backend, self._ecosystem.name)

    def check_backend(self) -> list[contract.Finding]:
        opener = resolve_name(self._ecosystem.backend)
        with self.marker.running(USER_FILE):  # so that a hang meets the request's timeout
            return contract.check_backend(self.backend, self._ecosystem.name, opener, self._settings.device)

    def agree(self, value: Any) -> Any:
        return value  # every reply is the leader's

    def close(self) -> None:
        self._active = None
        self.backend.close()
        self.closed = True

    @contextmanager
    def _hooks_of(self, workload: str, kernel: str) -> Iterator[Kernel]:
        """A kernel's hooks run under the request's timeout, and find their own file's neighbours."""
        self._running[USER_FILE] = workload, kernel
        with self.marker.running(USER_FILE), own_state(self.backend, {}):
            yield self.offer.kernels[workload, kernel]

    def space(self, case: CaseKey, kernel: str, pinned: dict[str, list[Any]]) -> list[Config]:
        made = self._make(case)
        with self._hooks_of(case.workload, kernel) as found:
            return _portable(found.configs(made, self.backend, pinned))

    def configure(self, case: CaseKey, kernel: str, chosen: list[Config]) -> list[Configured]:
        made, results = self._make(case), []
        with self._hooks_of(case.workload, kernel) as found:
            for config in _portable([found.complete(made, self.backend, partial) for partial in chosen]):
                illegal = found.ask(found.illegal, made, self.backend, config)
                known_fault = None if illegal else found.ask(found.known_fault, made, self.backend, config)
                results.append(Configured(config, illegal, known_fault))
        return results

    def offers(self, case: CaseKey, kernel: str, config: Config) -> bool:
        made = self._make(case)
        with self._hooks_of(case.workload, kernel) as found:
            return all(found.offers(name, made, self.backend, config) for name in found.space)

    def legality(self, cases: list[CaseKey], kernel: str, config: Config, pinned: list[str]) -> str:
        made = [self._make(case) for case in cases]
        with self._hooks_of(cases[0].workload, kernel) as found:
            return rule_for(found, self.backend, config, pinned, made)

    def begin(self, case: CaseKey) -> None:
        made = self._make(case)
        if self._active is None or self._active.case != made:
            self._active = None  # free the last case's arrays first
            states = self.offer.states.get(made.workload)
            self._active = ActiveCase(self.backend, self.marker, made, states, self._lingering)
        self._active.kernels.clear()

    def check(self, slot: Slot, kernel: str, config: Config, timed: bool) -> FirstCheck:
        self._running[slot] = self.active.case.workload, kernel
        return checking.first_check(
            self.active, slot, self.offer.kernels[self.active.case.workload, kernel], config, timed
        )

    def threads_come_to_rest(self, slot: Slot) -> bool:
        return timing.threads_come_to_rest(self.active, slot)

    def check_many_calls(self, slot: Slot, budget_s: float) -> CheckedCalls:
        return repeating.check_before_timing(self.active, slot, budget_s)

    def time(self, schedule: list[tuple[Slot, int]]) -> list[Timing]:
        return timing.take_samples(self.active, schedule)

    def reallocate(self, slots: list[Slot]) -> None:
        timing.reallocate(self.active, slots)

    def state(self) -> DeviceState:
        return DeviceState(
            memory=self.active.buffers.live_memory(),
            conditions=self.backend.conditions(),
            switches={str(slot): kernel.state for slot, kernel in self.active.kernels.items()},
        )

    def require_unchanged_inputs(self) -> None:
        timing.require_unchanged_inputs(self.active)

    def check_timed_call(self, slot: Slot, budget_s: float) -> CheckedCalls:
        return repeating.check_after_timing(self.active, slot, budget_s)

    def check_new_inputs(self, slot: Slot, host_ns: float | None) -> None:
        checking.check_new_inputs(self.active, slot, host_ns)

    def explain(self, slot: Slot, save_to: str | None) -> Diagnosis:
        return explaining.explain(self.active, slot, save_to)

    def drop(self, slot: Slot) -> None:
        if self._active:  # the case itself may have failed
            self._active.drop(slot)


def _kernel_info(kernel: Kernel, file: str | None) -> KernelInfo:
    return KernelInfo(
        name=kernel.name,
        workload=kernel.workload,
        baseline=kernel.baseline,
        options=kernel.options,
        tunable=bool(kernel.space),
        file=file,
    )


def _portable(configs: list[Config]) -> list[Config]:
    """Configurations travel as JSON, so a value that JSON would change must not get that far."""

    def number(value: Any) -> Any:
        if not isinstance(value, np.generic):
            raise TypeError(f"an option must be a number, text, a list, True, False or None, not {value!r}")
        return value.item()

    return json.loads(json.dumps(configs, default=number, allow_nan=False))
