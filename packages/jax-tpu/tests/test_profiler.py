"""The arithmetic on a trace. These traces are written here, so they say nothing of what a TPU records."""

import jax
import pytest

from kernelmark.backend import Backend, Job
from kernelmark_tpu import profiler


def plane(name, dividers, ops):
    def line(title, kind, spans):
        events = (f"events {{ metadata_id: {kind} offset_ps: {a}000 duration_ps: {b - a}000 }}" for a, b in spans)
        return f'lines {{ id: {kind} name: "{title}" {" ".join(events)} }}'

    names = {1: "jit_kernelmark_divider(123)", 2: "fusion"}
    metadata = (f'event_metadata {{ key: {i} value {{ id: {i} name: "{text}" }} }}' for i, text in names.items())
    lines = line("XLA Modules", 1, dividers), line("XLA Ops", 2, [*dividers, *ops])
    return f'planes {{ name: "{name}" {" ".join([*lines, *metadata])} }}'


def trace(*planes):
    return jax.profiler.ProfileData.from_text_proto(" ".join(planes))


DIVIDERS = [(10, 11), (100, 101), (200, 201)]


def test_a_sample_is_its_busiest_chips_time_without_gaps_or_nested_events():
    profile = trace(
        plane("/device:TPU:0", DIVIDERS, [(20, 60), (25, 30), (30, 55), (70, 80), (110, 120)]),
        plane("/device:TPU:1", DIVIDERS, [(20, 30), (110, 140)]),
        plane("/device:TPU:2", [], []),
        plane("/device:TPU:0 SparseCore 0", DIVIDERS, [(12, 99)]),
    )
    assert profiler.busy_times(profile, 2) == [50, 30]


def test_a_trace_that_lost_events_gives_no_time():
    profile = trace(plane("/device:TPU:0", DIVIDERS, []), plane("/device:TPU:1", DIVIDERS[:2], []))
    with pytest.raises(RuntimeError, match="traced 1 of 2 samples"):
        profiler.busy_times(profile, 2)


@pytest.mark.filterwarnings("ignore:builtin type event_stats")
def test_a_real_trace_of_the_cpu_has_the_dividers_but_gives_no_time(backend, monkeypatch):
    busy_times, modules = profiler.busy_times, set()

    def spy(profile, samples):
        events = (event for plane in profile.planes for line in plane.lines for event in line.events)
        modules.update(dict(event.stats).get("hlo_module") for event in events)
        return busy_times(profile, samples)

    monkeypatch.setattr(profiler, "busy_times", spy)
    with pytest.raises(RuntimeError, match="traced 0 of 3 samples on the TPU; try --timer host"):
        profiler.time_on_device(backend.mesh, [Job(lambda: None)] * 3, lambda jobs: Backend.time(backend, jobs))
    assert "jit_kernelmark_divider" in modules
