"""Every check's `wrong` row gets a diagnosis. The worker runs in this process."""

from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from kernelmark import registry
from kernelmark.results.explanation import explanation
from kernelmark.run.control.group import Group
from kernelmark.run.control.in_process import InProcess
from kernelmark.run.control.sequence import Procedure, run_sequence
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import Task
from kernelmark.run.record.rows import Stamp
from kernelmark.run.request import Request
from kernelmark.workloads import Attention, Gram

CASE = Gram(rows=20, cols=8)
STAMP = Stamp(run_id="", started=None, label=None, commit=None, backend="numpy")


@pytest.fixture
def explained(machine, monkeypatch):
    def run(function, case=CASE, **options):
        def call(*inputs):
            machine.work(ms=0.1)
            return function(*inputs)

        kernel = registry.Kernel(name="mine", workload=case.workload, backend="numpy", set_up=lambda case: call)
        monkeypatch.setitem(registry.KERNELS, ("numpy", case.workload, "mine"), kernel)
        with closing(Supervisor(Worker(Request(**options), start=InProcess))) as supervisor:
            group = Group(supervisor.worker, {0: Candidate("mine")})
            run_sequence([group], case, Procedure(), supervisor.worker.rng)
            row = supervisor.row(STAMP, Task(case), Candidate("mine"), [group.outcomes[0]])
        assert row.status == "wrong", row.message
        return explanation(row)

    return run


def spoiling(when):
    """A kernel that zeroes its last rows in the calls that `when(number, x)` picks."""
    calls = count(1)

    def run(x):
        out = x @ x.T
        if when(next(calls), x):
            out[16:] = 0
        return out

    return run


@pytest.mark.parametrize(
    ("when", "words"),
    [
        (lambda call, x: True, ["ordinary random inputs, in the first call", "wrong again in each of 6"]),
        (lambda call, x: call == 1, ["in the first call", "Only some calls are wrong: it failed none of"]),
        (lambda call, x: call % 20 == 0, ["after 19 calls that showed no fault", "Only some calls are wrong"]),
        (lambda call, x: np.abs(x).max() > 5, ['That was on the draw "']),
        (lambda call, x: call > 400, ["as it was timed"]),
    ],
)
def test_whichever_call_fails_is_diagnosed(explained, when, words):
    text = explained(spoiling(when))
    for expected in ["rows 16–19 of 20; all columns", "all exactly 0", "Map of output", *words]:
        assert expected in text
    assert "unwritten" not in text


def test_unwritten_memory_is_told_from_a_computed_nan_and_from_memory_that_is_read(explained):
    def keeping(update):
        out = np.zeros((20, 20), np.float32)
        return lambda x: (update(out, x @ x.T), out)[1]

    unwritten = explained(keeping(lambda out, right: np.copyto(out[:16], right[:16])))
    assert "Memory is left unwritten: 80 values" in unwritten
    assert "old contents: it is right" in explained(keeping(lambda out, right: np.copyto(out, right + 0 * out)))
    assert "old contents: the wrong" in explained(keeping(lambda out, right: np.add(out, right, out=out)))
    computed = explained(lambda x: x @ x.T * np.nan)
    assert "all NaN" in computed
    assert "Memory is left" not in computed
    assert "old contents" not in computed


def test_a_stale_answer(explained):
    answers = {}
    assert "right answer for the earlier inputs" in explained(lambda x: answers.setdefault(0, x @ x.T).copy())


def test_a_changed_input(explained):
    def run(x):
        out = x @ x.T
        x[3] *= 2
        return out

    text = explained(run, save_failures="saved")
    assert "In the input x, 8 of 160 values are wrong: row 3 of 20; all columns" in text
    saved = np.load(next(Path("saved").iterdir()))
    assert np.array_equal(saved["changed_input"][3], 2 * saved["input_x"][3])


def test_a_kernel_that_raises_when_it_is_studied_stays_wrong(explained):
    calls = count()
    assert "constant factor, 2." in explained(lambda x: 2 * x @ x.T / (1 // (1 - next(calls))))


def test_the_failed_draw_is_saved(explained):
    text = explained(spoiling(lambda call, x: np.abs(x).max() > 5), save_failures="saved/here")
    (path,) = Path("saved/here").iterdir()
    assert f"Saved in ./{path}: input_x, output, expected." in text
    saved = np.load(path)
    x = saved["input_x"].astype(np.float64)
    assert np.abs(x).max() > 5
    np.testing.assert_allclose(saved["expected"], x @ x.T, rtol=1e-12)
    assert saved["output"][:16].all()
    assert not saved["output"][16:].any()


def test_a_sampled_oracle_is_saved_in_the_output_s_shape(explained, monkeypatch):
    monkeypatch.setattr("kernelmark.workloads.attention_oracle.PAIRS_CHECKED", 1)
    case = Attention(heads=1, q_len=2048, kv_len=8, head_dim=8)
    assert "sampled values" in explained(lambda q, k, v: q + 0, case, save_failures="saved")
    saved = np.load(next(Path("saved").iterdir()))
    weights = np.exp(saved["input_q"].astype(np.float64) @ saved["input_k"].mT * case.scale)
    true = weights @ saved["input_v"] / weights.sum(-1, keepdims=True)
    known = ~np.isnan(saved["expected"])
    assert 0 < known.mean() < 1
    np.testing.assert_allclose(saved["expected"][known], true[known], atol=1e-9)


def test_a_folder_that_can_t_be_written_costs_only_the_file(explained):
    Path("taken").touch()
    assert "couldn't be saved in ./taken/" in explained(lambda x: 2 * x @ x.T, save_failures="taken")
