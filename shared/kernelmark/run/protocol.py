"""Every message that crosses the boundary between the supervisor and a worker.

Each method of `Commands` is one message, and its result is the reply. The worker's `Server` implements the methods and
the supervisor calls them on a `Connection`, so mypy checks both ends. `wire.py` turns them into lines of JSON.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from kernelmark.backend import Device, Ecosystem, Settings, State, Timing
from kernelmark.measure.contract import Finding
from kernelmark.measure.diagnosis import Diagnosis
from kernelmark.measure.parity import Parity
from kernelmark.registry import Config
from kernelmark.run.marker import NOBODY
from kernelmark.run.used_code import Code
from kernelmark.workloads.case import Cost, Params
from kernelmark.workloads.described import WorkloadInfo

LOADING = "KERNELMARK_LOADING"  # an environment variable that a worker sets while it loads a kernel file

Slot = int  # numbers a kernel, with its configuration, among those that run on one case


@dataclass(eq=False)
class Fault(Exception):
    """A kernel's row ends here, with this status."""

    status: str
    message: str
    slot: Slot = NOBODY
    certain: bool = False  # whether no other kernel can have caused it
    diagnosis: Diagnosis | None = None

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class UserFiles:
    """The files that a worker loads, and where they import from."""

    sources: dict[str, str]  # the text of each, by its absolute path
    root: str | None = "."  # a folder that comes after each file's own and before installed packages
    log: str | None = None  # where the worker notes what they import and read; the supervisor sets it


class CaseKey(NamedTuple):
    """All that a worker needs to make a case again."""

    workload: str
    params: Params


@dataclass(frozen=True, kw_only=True)
class KernelInfo:
    """A registered kernel, as the supervisor knows it."""

    name: str
    workload: str
    baseline: bool
    options: list[str]
    tunable: bool
    file: str | None = None  # the user's file that registered it, if one did

    @property
    def loaded(self) -> bool:
        return self.file is not None


@dataclass(frozen=True, kw_only=True)
class WorkerInfo:
    """What a worker reports once its backend is open."""

    device: Device
    timer: str
    cache: str
    shortest_sample_ns: int
    host_memory: int
    platform: str
    seed: int  # for the order of samples, which all the hosts of a mesh must share
    kernels: list[KernelInfo]
    workloads: list[WorkloadInfo] = field(default_factory=list)  # the user's own


class Configured(NamedTuple):
    """A whole configuration, with what the kernel's hooks say of it."""

    config: Config
    illegal: str | None
    known_fault: str | None


class Peaks(NamedTuple):
    """The most that the device can do in a second."""

    flops: dict[str, float]  # by precision
    bandwidth: float | None


@dataclass(frozen=True, kw_only=True)
class FirstCheck:
    """What was learnt by setting a kernel up and judging its first calls."""

    parity: Parity
    timed: bool  # whether the kernel may be timed, if it is right
    precision: str
    bounded: bool  # whether the kernel assumes bounded values
    error_limit: float
    cost: Cost | None  # of a user's operation
    compile_ns: float
    memory_peak_bytes: int | None
    details: dict[str, Any]
    state: State  # the global state that the kernel runs under


class CheckedCalls(NamedTuple):
    """Repeats of the timed call that have all passed."""

    timings: list[Timing]  # by the host's clock
    repeatable: bool  # whether the same inputs always gave the same bits


@dataclass(frozen=True, kw_only=True)
class DeviceState:
    memory: int | None  # the bytes now allocated
    conditions: dict[str, Any]  # clocks and the like
    switches: dict[str, State]  # each kernel's global state, by its slot as text, since JSON's keys are


class Commands(Protocol):
    """Any of these may raise a `Fault`, or a `UsageError` where the request itself is at fault."""

    def open(self, ecosystem: Ecosystem, settings: Settings, files: UserFiles, host_memory: int) -> WorkerInfo:
        """Open the backend and load the user's files. It is the first message."""

    def changed(self, file: str, code: Code) -> list[str]:
        """Name all in an earlier record of a kernel file's code that is now different."""

    def peaks(self) -> Peaks:
        """Measure or look up the device's peaks."""

    def check_timer(self) -> list[Finding]:
        """Run the contract's cheap checks of the timer."""

    def check_backend(self) -> list[Finding]:
        """Run the whole of the backend contract."""

    def agree(self, value: Any) -> Any:
        """Where several hosts drive one mesh, give all of them the leader's JSON value."""

    def space(self, case: CaseKey, kernel: str, pinned: dict[str, list[Any]]) -> list[Config]:
        """List every configuration of a kernel, legal or not."""

    def configure(self, case: CaseKey, kernel: str, chosen: list[Config]) -> list[Configured]:
        """Complete each partial configuration."""

    def offers(self, case: CaseKey, kernel: str, config: Config) -> bool:
        """Say whether the axes that a kernel computes for this case have a configuration's values."""

    def legality(self, cases: list[CaseKey], kernel: str, config: Config, pinned: list[str]) -> str:
        """Say where a configuration is legal, as a Python expression over `shape`, found by tracing these cases."""

    def close(self) -> None:
        """Hand the device back. Once the supervisor hangs up, the worker then exits as any Python program does."""

    # The rest make up one case's sequence, in the order in which they are first sent.

    def begin(self, case: CaseKey) -> None:
        """Start on a case, with no kernel set up. Its inputs and their answer are kept while it stays the same."""

    def check(self, slot: Slot, kernel: str, config: Config, timed: bool) -> FirstCheck:
        """Set a kernel up, and check it on the inputs that all the kernels share."""

    def threads_come_to_rest(self, slot: Slot) -> bool:
        """Whether, after a call, the threads that kernels have started soon stop working."""

    def check_many_calls(self, slot: Slot, budget_s: float) -> CheckedCalls:
        """Check repeats of the call that is to be timed, on changing values."""

    def time(self, schedule: list[tuple[Slot, int]]) -> list[Timing]:
        """Take one sample for each slot and number of calls, in order."""

    def reallocate(self, slots: list[Slot]) -> None:
        """Move the inputs to other memory, and bind these kernels to it."""

    def state(self) -> DeviceState:
        """Read the device's memory use and clocks, and the kernels' global state."""

    def require_unchanged_inputs(self) -> None:
        """Fail if sampling has changed an input."""

    def check_timed_call(self, slot: Slot, budget_s: float) -> CheckedCalls:
        """Check the very call that was timed, in the state that timing left it in."""

    def check_new_inputs(self, slot: Slot, host_ns: float | None) -> None:
        """Check on values that the worker has never seen. `host_ns` is the time that sampling found, if any."""

    def explain(self, slot: Slot, save_to: str | None) -> Diagnosis:
        """Say why a kernel was found wrong, and perhaps save the failed call's arrays in a file."""

    def drop(self, slot: Slot) -> None:
        """Forget a kernel that has failed, and the arrays that it may have harmed."""


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What comes back for each message. At most one of `value`, `fault` and `usage_error` is set."""

    value: Any = None
    fault: Fault | None = None
    usage_error: str | None = None
    device_broken: bool = False  # whether the worker is of no further use
    seconds: float = 0.0  # that the worker spent on the message, by its own clock
