"""The contract's checks, by name and in order."""

from collections.abc import Callable
from functools import cache, partial

from kernelmark.backend import Backend, Settings
from kernelmark.errors import Unsupported, UsageError
from kernelmark.measure.contract import arrays, timer
from kernelmark.measure.contract.findings import Finding, run_check
from kernelmark.measure.contract.work import Clock, Trial

_ARRAY_CHECKS = {
    "round trips": arrays.values_survive_a_round_trip,
    "poisoning": arrays.a_poisoned_output_holds_no_answer,
}
_TIMER_CHECKS = {
    "waiting": timer.wait_outlasts_the_work,
    "the timer's unit": timer.agrees_with_the_host,
    "twice the work": timer.twice_the_work_takes_twice_the_time,
    "the timer's resolution": timer.resolves_a_short_sample,
    "a delay on the host": timer.ignores_a_delay_on_the_host,
}
_REAL_CLOCK = Clock()


def _timer_findings(trial: Trial) -> list[Finding]:
    return [run_check(name, check, trial) for name, check in _TIMER_CHECKS.items()]


def check_timer(backend: Backend, ecosystem: str, clock: Clock = _REAL_CLOCK) -> list[Finding]:
    """The cheap checks, without which no time can be believed."""
    findings = _timer_findings(Trial(backend, ecosystem, clock))
    backend.conditions()  # the clocks seen so far belong to no row
    return findings


def check_backend(
    backend: Backend, ecosystem: str, opener: Callable[[Settings], Backend], device: str, clock: Clock = _REAL_CLOCK
) -> list[Finding]:
    """All the checks. `opener` and `device` opened the backend, and open it again with its other cache mode."""
    trial = Trial(backend, ecosystem, clock)

    @cache
    def with_cache(mode: str) -> Backend:
        if mode == backend.cache:
            return backend
        try:
            return opener(Settings(device=device, timer=backend.timer, cache=mode))
        except UsageError as error:
            raise Unsupported(str(error)) from error

    return [
        *(run_check(name, check, trial, attempts=1) for name, check in _ARRAY_CHECKS.items()),
        *_timer_findings(trial),
        run_check("a cold cache", partial(timer.cold_is_slower_than_warm, with_cache=with_cache), trial),
        # This is last, because a refusal may leave the device in a poor state.
        run_check("another stream", timer.counts_or_refuses_another_stream, trial),
    ]
