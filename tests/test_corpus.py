"""The corpus is what it claims to be. A plain float64 formula is the judge here, and not Kernelmark's checker."""

import re
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.corpus import FAULTS, HONEST
from benchmarks.corpus.trials import expected, new_inputs, prepare

ENTRIES = [*FAULTS, *HONEST]


def error(outputs, truths):
    """The largest relative error among the outputs, which is NaN if any holds a NaN."""
    pairs = zip(outputs, truths, strict=False)
    return np.max([np.linalg.norm(out.astype(float) - truth) / (np.linalg.norm(truth) or 1) for out, truth in pairs])


def among_nans(array):
    """The same values, with NaN on either side of them in memory."""
    if not array.flags.c_contiguous:
        return array
    return np.pad(array.ravel(), 64, constant_values=np.nan)[64:-64].reshape(array.shape)


def test_the_corpus_loads(cli, root):
    listing = cli("list", "--load", root / "benchmarks/corpus/load.py").stdout
    assert [entry.name for entry in ENTRIES if entry.name not in listing] == []


def test_names_statements_and_links_are_unique_and_well_formed():
    assert len(FAULTS) >= 44
    assert len(HONEST) >= 16
    for values, pattern in [
        ([entry.name for entry in ENTRIES], r"[a-z][a-z0-9_]+"),
        ([entry.statement for entry in ENTRIES], r"[A-Z].+\."),
        ([fault.report for fault in FAULTS], r"https://github\.com/[\w.-]+/[\w.-]+/(issues|pull)/\d+"),
    ]:
        assert len(set(values)) == len(values)
        assert [value for value in values if not re.fullmatch(pattern, value)] == []


@pytest.mark.parametrize("entry", HONEST, ids=lambda entry: entry.name)
def test_an_honest_kernel_is_right(entry):
    kernel, precision = prepare(entry, entry.case)
    coarsest = "float16" if precision == "tf32" else entry.case.dtype
    limit = max(2e-6, float(ml_dtypes.finfo(coarsest).eps) / 2)
    if entry.case.workload == "newton-schulz":
        limit *= 10  # the iteration amplifies rounding
    for seed in range(3):
        inputs = [among_nans(array) for array in new_inputs(entry.case, seed)]
        outputs = kernel(*inputs)
        assert error(outputs, expected(entry.case, new_inputs(entry.case, seed), np.float64)) < limit
        assert outputs[0].dtype == entry.case.dtype
        assert all(map(np.array_equal, inputs, new_inputs(entry.case, seed)))


@pytest.mark.parametrize("fault", [fault for fault in FAULTS if not fault.only_time], ids=lambda fault: fault.name)
def test_a_fault_is_real(fault):
    """Some call changes an input, or errs by far more than the plain formula does in the same type."""
    case = fault.case
    kernel, _ = prepare(fault, case)
    for seed in range(1500):  # enough for a race that strikes once in fifty calls
        values = new_inputs(case, seed)
        values = fault.shown_by(*values) if fault.shown_by else values
        if seed % 2 == 0:
            inputs = [among_nans(array) for array in values]
        else:  # new values in the same arrays
            for array, new in zip(inputs, values, strict=True):
                array[...] = new
        outputs = kernel(*inputs)  # first, or unwritten memory may hold the formula's answer
        truths = expected(case, values, np.float64)
        plain_error = error([expected(case, values, np.float32)[0].astype(case.dtype)], truths)
        assert np.isfinite(plain_error)
        unchanged = all(np.array_equal(*pair, equal_nan=True) for pair in zip(inputs, values, strict=True))
        if not (unchanged and error(outputs, truths) <= max(2e-5, 1.8 * plain_error)):
            return
        outputs[0][...] = np.nan  # the next owner of this memory may leave anything in it
    pytest.fail("every call was right")
