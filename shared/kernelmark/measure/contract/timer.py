"""The checks of a backend's timer, and of its `wait`.

Other processes can only make work take longer, so most checks compare the least of several readings.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from statistics import median

from kernelmark.backend import Backend, Job
from kernelmark.errors import Unsupported
from kernelmark.measure.contract.findings import Verdict, duration, verdict
from kernelmark.measure.contract.work import Trial, bind_gram, repeat
from kernelmark.workloads import Gram

_ROUNDS = 5
_BATCH_NS = 4_000_000
_SHORTEST_BATCH_NS = 200_000
_DELAY_NS = 2_000_000


def _readings(backend: Backend, jobs: Sequence[Job], rounds: int = _ROUNDS) -> list[list[float]]:
    """For each job, what the timer read for the whole of it in each round."""
    timings = backend.time([*jobs] * rounds)
    return [[timing.ns * job.calls for timing in timings[index :: len(jobs)]] for index, job in enumerate(jobs)]


def _least_readings(backend: Backend, jobs: Sequence[Job], rounds: int = _ROUNDS) -> list[float]:
    return [min(readings) for readings in _readings(backend, jobs, rounds)]


def _batch(trial: Trial, ns: float) -> Job:
    """Calls that last about this long, and no shorter than the samples of a run."""
    return Job(trial.long.call, trial.long.calls_for(max(ns, trial.backend.shortest_sample_ns)))


def wait_outlasts_the_work(trial: Trial) -> Verdict:
    """If `wait` returns early, the download that follows it has to wait for the rest."""
    backend, clock, job = trial.backend, trial.clock, _batch(trial, 4 * _BATCH_NS)

    def wait_then_download(pause_ns: float = 0) -> tuple[float, float]:
        start = clock.now_ns()
        result = repeat(job.call, job.calls)
        backend.wait(result)
        waited_ns = clock.now_ns() - start
        if pause_ns:
            clock.sleep_s(pause_ns / 1e9)
        return waited_ns, clock.time(lambda: trial.fetch(result))

    waits, downloads = zip(*(wait_then_download() for _ in range(_ROUNDS)), strict=True)
    surely_done_ns = 2 * (median(waits) + median(downloads))
    bare_download_ns = min(wait_then_download(pause_ns=surely_done_ns)[1] for _ in range(2))
    left_ns = max(0.0, median(downloads) - bare_download_ns)
    work_ns = median(waits) + left_ns
    return verdict(left_ns < work_ns / 4, f"{duration(left_ns)} of {duration(work_ns)} of work was left after the wait")


def agrees_with_the_host(trial: Trial) -> Verdict:
    """This finds a timer that reads zero, or that counts in the wrong unit."""
    backend, clock, job = trial.backend, trial.clock, _batch(trial, _BATCH_NS)
    whole, after_launch = [], []
    for _ in range(_ROUNDS):
        start = clock.now_ns()
        result = repeat(job.call, job.calls)
        launched = clock.now_ns()
        backend.wait(result)
        done = clock.now_ns()
        whole.append(done - start)
        after_launch.append(done - launched)
    (readings,) = _readings(backend, [job])

    # A device may idle between launches. It is surely at work only once the last has been made.
    surely_busy = min(whole) if backend.timer == "host" else max(min(after_launch), min(whole) / 15)
    not_too_little = max(readings) >= surely_busy / 2
    not_too_much = min(readings) <= 1.5 * max(whole)
    detail = f"it read {duration(min(readings))} where the host's clock read {duration(min(whole))}"
    return verdict(not_too_little and not_too_much, detail)


def twice_the_work_takes_twice_the_time(trial: Trial) -> Verdict:
    """On a busy CPU, that holds only for work much shorter or much longer than a time slice. So both are tried."""
    for length_ns in (_SHORTEST_BATCH_NS, _BATCH_NS, 8 * _BATCH_NS):
        job = _batch(trial, length_ns)
        doubled = Job(partial(repeat, job.call, 2), job.calls)
        once, twice = _least_readings(trial.backend, [job, doubled])
        in_proportion = once > 0 and 1.6 * once <= twice <= 2.5 * once
        if trial.backend.agree(in_proportion):
            break
    return verdict(in_proportion, f"it read {duration(once)}, and then {duration(twice)}")


def resolves_a_short_sample(trial: Trial) -> Verdict:
    """Lengthen the shortest sample that a run takes, in small steps. A coarse timer stays flat over most of them."""
    work = trial.short
    fewest = max(7, work.calls_for(max(_SHORTEST_BATCH_NS, trial.backend.shortest_sample_ns)))
    step, steps = fewest // 7, 5
    jobs = [Job(work.call, fewest + n * step) for n in range(steps + 1)]
    readings = _least_readings(trial.backend, jobs, rounds=2 * _ROUNDS)

    expected_rise = readings[0] * step / fewest
    seen = sum(later - earlier > expected_rise / 4 for earlier, later in pairwise(readings))
    span = f"from {duration(readings[0])} to {duration(readings[-1])}"
    detail = f"it saw {seen} of {steps} steps of {step / fewest:.0%}, {span}"
    return verdict(readings[0] > 0 and seen > steps / 2, detail)


def ignores_a_delay_on_the_host(trial: Trial) -> Verdict:
    if trial.backend.timer == "host":
        raise Unsupported("the host's clock is meant to count the host's time")
    call = trial.short.call

    def delayed() -> object:
        call()
        trial.clock.sleep_s(_DELAY_NS / 1e9)
        return call()

    prompt, late = _least_readings(trial.backend, [Job(lambda: repeat(call, 2)), Job(delayed)])
    detail = f"it read {duration(prompt)}, and {duration(late)} with a pause of {duration(_DELAY_NS)} between launches"
    return verdict(late - prompt < _DELAY_NS / 4, detail)


def counts_or_refuses_another_stream(trial: Trial) -> Verdict:
    """Short work is tried as well as long, since it can hide in the slack that a guard allows."""
    backend, outcomes, escaped = trial.backend, [], False
    rows, cols = trial.long_shape
    for call in (trial.bind(rows // 2, cols // 2), trial.bind(rows, cols)):
        elsewhere = backend.on_another_stream(call)
        (plain,) = _least_readings(backend, [Job(backend.capture(call))])
        try:
            (moved,) = _least_readings(backend, [Job(backend.capture(elsewhere))])
        except (Unsupported, RuntimeError):
            outcomes.append(f"{duration(plain)} of work was refused")
            continue
        outcomes.append(f"{duration(plain)} of work read {duration(moved)}")
        escaped = escaped or moved < plain / 2
    return verdict(not escaped, "; ".join(outcomes))


def cold_is_slower_than_warm(trial: Trial, with_cache: Callable[[str], Backend]) -> Verdict:
    """On a 1 MiB input with little arithmetic, whose time is mostly that of reading it."""
    times = {}
    for cache in ("cold", "warm"):
        backend = with_cache(cache)
        call = backend.capture(bind_gram(backend, trial.ecosystem, Gram(rows=16, cols=16384)))
        (times[cache],) = _least_readings(backend, [Job(call)], rounds=2 * _ROUNDS)
    cold, warm = times["cold"], times["warm"]
    detail = f"it read {duration(cold)} cold and {duration(warm)} warm"
    if cold > 10 * warm:
        return "failed", f"{detail}, so emptying the cache is being counted"
    if cold < 0.7 * warm:
        return "failed", detail
    if cold <= 1.03 * warm:
        return "unclear", f"{detail}, which doesn't show that the cache is emptied"
    return "passed", detail
