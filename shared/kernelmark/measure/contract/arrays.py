"""The checks of how a backend moves and poisons arrays."""

import numpy as np

from kernelmark.backend import Array, Backend
from kernelmark.errors import Unsupported
from kernelmark.measure.contract.findings import Verdict, verdict
from kernelmark.measure.contract.work import Trial, first_output
from kernelmark.workloads import Gram
from kernelmark.workloads.tensor import Tensor

DTYPES = ("float32", "float16", "bfloat16")


def _comes_back(backend: Backend, array: Array, tensor: Tensor) -> bool:
    values, dtype = backend.download(array)
    return dtype == tensor.dtype and np.array_equal(values, tensor.values) and backend.holds(array, tensor)


def values_survive_a_round_trip(trial: Trial) -> Verdict:
    backend, exact = trial.backend, []
    for dtype in DTYPES:
        case = Gram.create({"rows": 5, "cols": 7, "dtype": dtype})  # odd sizes, which no alignment suits
        try:
            backend.admit(case)
        except Unsupported:
            continue
        (first,), (second,) = case.inputs(0), case.inputs(1)
        array = backend.upload(first)
        if not _comes_back(backend, array, first):
            return "failed", f"a {dtype} array came back changed"
        if not _comes_back(backend, backend.refill(array, second), second):
            return "failed", f"a refilled {dtype} array came back without its new values"
        exact.append(dtype)
    return verdict(bool(exact), f"exact in {', '.join(exact) or 'no dtype'}")


def a_poisoned_output_holds_no_answer(trial: Trial) -> Verdict:
    backend = trial.backend
    if type(backend).poison is Backend.poison:
        raise Unsupported("this backend's arrays are immutable")
    call = backend.capture(trial.bind(5, 7))
    output = first_output(call())
    answer = backend.download(output)[0].copy()
    backend.poison(output)
    backend.wait(output)
    try:
        poisoned = bool(np.isnan(backend.download(output)[0]).all())
    except TypeError:  # an immutable array is poisoned by giving up its memory
        poisoned = True
    if not poisoned:
        return "failed", "a poisoned output still holds numbers"
    if not np.allclose(backend.download(first_output(call()))[0], answer):
        return "failed", "the call that follows a poisoning gives another answer"
    return "passed", "the answer is gone, and the next call restores it"
