"""Check and time the kernels of one case, in the worker. Each kernel and configuration has a numbered slot."""

import gc
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count
from time import perf_counter_ns
from typing import Any

from kernelmark.backend import Array, Backend, Call, Job, Timing
from kernelmark.measure.parity import Output, Parity, judge
from kernelmark.registry import Config, Kernel, Plan
from kernelmark.run.buffers import Buffers, Draw
from kernelmark.run.protocol import NOBODY, Fault, Marker
from kernelmark.workloads import Case
from kernelmark.workloads.precision import ROUNDOFF

_new_draws = count(1)


@dataclass
class Slot:
    plan: Plan
    limit: float
    call: Call | None = None
    bound_to: tuple[Array, ...] = ()

    def unbind(self) -> None:
        self.call, self.bound_to = None, ()


def _arrays(result: Any) -> tuple[Array, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


class Bench:
    def __init__(self, backend: Backend, marker: Marker, case: Case) -> None:
        backend.admit(case)
        case.limit(case.dtype)
        self.backend, self.marker, self.case = backend, marker, case
        self.buffers = Buffers(backend, case)
        self.slots: dict[int, Slot] = {}

    def check(self, slot: int, kernel: Kernel, config: Config, timed: bool) -> dict[str, Any]:
        """Set a kernel up and check it on the shared draw. Returns columns of its row, and any `problem`."""
        backend, buffers = self.backend, self.buffers
        buffers.fill(buffers.draw if buffers.draw.number == 0 else Draw(self.case, 0))
        others = (buffers.live_memory() or 0) - sum(tensor.nbytes for tensor in buffers.draw.tensors)
        backend.interpreted()
        start = perf_counter_ns()
        with self.marker.running(slot):
            plan = self._plan(kernel, config)
            precision = max(self.case.dtype, plan.precision or "float32", key=ROUNDOFF.__getitem__)
            self.slots[slot] = Slot(plan, self.case.limit(precision))
        set_up_ns = perf_counter_ns() - start

        backend.peak_memory()
        result, first_call_ns = self._call(slot)
        peak = backend.peak_memory()
        parity = self._judge(slot, result)
        timed = timed and not plan.interpreted and not backend.interpreted()
        if timed and not parity.problem:
            del result  # it is NaN by now, and is what the allocator hands out next
            parity = self._judge(slot, self._call(slot)[0])
        return asdict(parity) | {
            "timed": timed,
            "precision": precision,
            "error_limit": self.slots[slot].limit,
            "compile_ns": float(set_up_ns + first_call_ns),
            "memory_peak_bytes": peak and peak - max(others, 0),  # what other kernels still hold isn't this one's
            "details": plan.details,
        }

    def audit(self, slot: int) -> None:
        """Check the very call that was timed, in the state that timing left it in."""
        for _ in range(2):  # the second finds the first one's output poisoned
            if problem := self._judge(slot, self._call(slot, reset=self.case.stateful)[0]).problem:
                raise Fault("wrong", f"as it was timed, {problem}", slot)

    def recheck(self, slot: int, host_ns: float | None) -> None:
        """Check on values that this process has never seen, so that no memory anywhere can hold their answer."""
        result, ns = self._call_on(slot, next(_new_draws))
        if problem := self._judge(slot, result).problem:
            plan = self.slots[slot].plan
            hint = "; if bind copies an input, say so with Plan(copies=True)" if plan.bind and not plan.copies else ""
            raise Fault("wrong", f"on new inputs, {problem}{hint}", slot)
        del result
        if host_ns and self.backend.agree(ns > 2 * host_ns) and self._remembers(slot):
            raise Fault("wrong", "it remembers its output: new inputs take over twice as long as repeated ones", slot)

    def reallocate(self, slots: list[int]) -> None:
        self.require_unchanged()
        for entry in self.slots.values():
            entry.unbind()
        self.buffers.reallocate()
        for slot in slots:
            self._call(slot)

    def time(self, schedule: list[tuple[int, int]]) -> list[Timing]:
        calls = {slot: self._bound(slot) for slot in dict(schedule)}

        def jobs() -> Iterator[Job]:
            for slot, repeats in schedule:
                self.marker.set(slot)
                yield Job(calls[slot], repeats)

        gc.disable()
        try:
            timings = self.backend.time(jobs())
        finally:
            gc.enable()
        self.marker.set(NOBODY)
        return timings

    def state(self) -> dict[str, Any]:
        return {"memory": self.buffers.live_memory(), "conditions": self.backend.conditions()}

    def require_unchanged(self) -> None:
        if name := self.buffers.changed():
            raise Fault("wrong", f"it changed its input {name} while it was timed")

    def drop(self, slot: int) -> None:
        """Forget a kernel, and the arrays that it may have harmed."""
        self.slots.pop(slot, None)
        self.buffers.arrays = ()

    def _plan(self, kernel: Kernel, config: Config) -> Plan:
        try:
            return kernel.plan(self.case, self.backend, config)
        except MemoryError as error:
            raise Fault("oom", str(error), self.marker.read()[0], certain=True) from error

    def _bound(self, slot: int) -> Call:
        if not self.buffers.arrays:
            self.buffers.reallocate()
        entry, arrays = self.slots[slot], self.buffers.arrays
        if entry.call is None or entry.bound_to is not arrays:
            entry.unbind()
            with self.marker.running(slot):
                call = partial(entry.plan.call, *arrays) if entry.plan.call else entry.plan.bind(*arrays)  # type: ignore[misc]
                entry.call, entry.bound_to = self.backend.capture(call), arrays
        return entry.call

    def _call(self, slot: int, reset: bool = True) -> tuple[Any, int]:
        """One finished call, and the nanoseconds that it took with any binding."""
        start = perf_counter_ns()
        call, plan = self._bound(slot), self.slots[slot].plan
        with self.marker.running(slot):
            if reset and plan.reset:
                plan.reset()
            result = call()
            self.backend.wait(result)
        return result, perf_counter_ns() - start

    def _call_on(self, slot: int, draw: int) -> tuple[Any, int]:
        self.buffers.fill(Draw(self.case, draw))
        if self.slots[slot].plan.copies:
            self.slots[slot].unbind()
        self._bound(slot)
        return self._call(slot)

    def _remembers(self, slot: int) -> bool:
        """A cache keyed on the inputs' values is always right, and only its time gives it away."""
        for _ in range(6):
            draw = next(_new_draws)
            new, repeated = (self._call_on(slot, draw)[1] for _ in range(2))
            if self.backend.agree(new < 2 * repeated):
                return False
        return True

    def _judge(self, slot: int, result: Any) -> Parity:
        """Judge a result, and then poison it."""
        entry, arrays = self.slots[slot], _arrays(result)
        with self.marker.running(slot):
            if name := self.buffers.changed():
                return Parity(problem=f"it changed its input {name}")
            try:
                outputs = [Output(*self.backend.download(array)) for array in arrays]
            except TypeError as error:
                return Parity(problem=str(error))
            if entry.plan.arrange:
                arranged = _arrays(entry.plan.arrange(*(output.values for output in outputs)))
                dtype = next((o.dtype for o in outputs if o.dtype != self.case.dtype), self.case.dtype)
                outputs = [Output(values, dtype) for values in arranged]
        parity = judge(outputs, self.buffers.draw.references, self.case.dtype, entry.limit)
        if parity.rel_error is not None:
            with self.marker.running(slot):
                self.backend.poison(arrays[0])
                self.backend.wait(arrays[0])
            if self.buffers.changed():  # the output was a view of an input
                self.buffers.fill(self.buffers.draw)
        return parity
