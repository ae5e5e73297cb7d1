"""What the worker keeps of a check that failed, until the supervisor asks why."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernelmark.measure.parity import Output
from kernelmark.run.worker.buffers import Draw
from kernelmark.workloads.reference import Reference


@dataclass(frozen=True, kw_only=True)
class Failure:
    draw: Draw
    reset: bool  # whether the kernel was reset before the call
    outputs: Sequence[Output] = ()  # copies; there are none if the result couldn't be read
    references: Sequence[Reference] = ()
    of_input: bool = False  # whether `outputs` holds an input that the kernel changed


@dataclass
class History:
    """One kernel's calls, timed ones aside."""

    calls: int = 0
    reset: bool = True  # before the latest call
    first_failed_call: int | None = None
    failure: Failure | None = None  # the latest

    def fail(
        self, draw: Draw, outputs: Sequence[Output] = (), references: Sequence[Reference] = (), of_input: bool = False
    ) -> None:
        copies = [Output(output.values.copy(), output.dtype) for output in outputs]  # the originals get poisoned
        self.failure = Failure(draw=draw, reset=self.reset, outputs=copies, references=references, of_input=of_input)
        self.first_failed_call = self.first_failed_call or self.calls
