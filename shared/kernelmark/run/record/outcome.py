"""What became of one candidate in one worker."""

from dataclasses import dataclass, field

from kernelmark.backend import State
from kernelmark.measure.sampling import Series
from kernelmark.run.protocol import CheckedCalls, DeviceState, Fault, FirstCheck


@dataclass
class Outcome:
    """With a fault it failed, with a series it was timed, and with neither it was only checked."""

    fault: Fault | None = None
    first_check: FirstCheck | None = None
    checked_calls: list[CheckedCalls] = field(default_factory=list)  # before sampling, and after
    series: Series | None = None
    warm_state: DeviceState | None = None  # after the warm-up
    end_state: DeviceState | None = None  # after the last sample
    state: State = field(default_factory=dict)  # the kernel's global state, when it was last seen
    flags: list[str] = field(default_factory=list)
