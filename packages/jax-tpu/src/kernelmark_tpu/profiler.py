"""Device time, from one profiler trace of a whole schedule.

A tiny program runs before and after each sample. Its events cut each chip's timeline into samples, so the chip's clock
never has to be matched with the host's, and a kernel may launch any number of programs.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from kernelmark.backend import Array, Job, Timing

Span = tuple[float, float]  # start and end, in nanoseconds


@jax.jit
def kernelmark_divider(x: Array) -> Array:
    return x + 1


def _spans(plane: Any, line_name: str, containing: str = "") -> list[Span]:
    events = (event for line in plane.lines if line.name == line_name for event in line.events)
    return sorted((e.start_ns, e.start_ns + e.duration_ns) for e in events if containing in e.name)


def _covered(spans: Sequence[Span]) -> float:
    """The length of a union of sorted spans. A loop's event encloses those of its body, so a sum would count twice."""
    total, reached = 0.0, -np.inf
    for start, end in spans:
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def busy_times(profile: Any, samples: int) -> list[float]:
    """For each sample, the nanoseconds for which its busiest chip was running operations."""
    chips = []
    for plane in profile.planes:
        dividers = _spans(plane, "XLA Modules", kernelmark_divider.__name__)
        if dividers and re.fullmatch(r"/device:TPU:\d+", plane.name):
            ops = _spans(plane, "XLA Ops")
            gaps = ((bisect_left(ops, (a[1],)), bisect_left(ops, (b[0],))) for a, b in pairwise(dividers))
            chips.append([_covered(ops[first:last]) for first, last in gaps])
    if (traced := {len(chip) for chip in chips} or {0}) != {samples}:
        raise RuntimeError(f"the profiler traced {min(traced)} of {samples} samples on the TPU; try --timer host")
    return [max(times) for times in zip(*chips, strict=True)]


def time_on_device(
    mesh: Mesh, jobs: Iterable[Job], time_on_host: Callable[[Iterable[Job]], list[Timing]]
) -> list[Timing]:
    token = jax.device_put(np.zeros((8, 128), np.float32), NamedSharding(mesh, PartitionSpec()))
    calls = []

    def divide() -> None:
        kernelmark_divider(token).block_until_ready()

    def divided() -> Iterator[Job]:
        divide()
        for job in jobs:
            calls.append(job.calls)
            yield job
            divide()

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    divide()  # compiled before the trace begins
    with TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            on_host = time_on_host(divided())
        (file,) = Path(folder).rglob("*.xplane.pb")
        busy = busy_times(jax.profiler.ProfileData.from_file(str(file)), len(calls))
    return [Timing(ns / count, host.host_ns) for ns, count, host in zip(busy, calls, on_host, strict=True)]
