"""What became of one candidate in one worker."""

from dataclasses import dataclass, field

from kernelmark.measure.sampling import Series
from kernelmark.run.protocol import DeviceState, Fault, FirstCheck


@dataclass
class Outcome:
    """With a fault it failed, with a series it was timed, and with neither it was only checked."""

    fault: Fault | None = None
    first_check: FirstCheck | None = None
    series: Series | None = None
    warm_state: DeviceState | None = None  # after the warm-up
    end_state: DeviceState | None = None  # after the last sample
    flags: list[str] = field(default_factory=list)
