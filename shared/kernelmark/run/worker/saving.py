"""Save a failed call's inputs, outputs and expected values, in one file for `numpy.load`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from kernelmark.measure.diagnosis import Context
from kernelmark.measure.diagnosis.evidence import examine
from kernelmark.measure.parity import Output
from kernelmark.run.worker.failure import Failure
from kernelmark.workloads.reference import Reference

Arrays = dict[str, Any]


def save(path: str, failure: Failure, context: Context) -> str:
    """Returns a sentence that says what became of it."""
    arrays: Arrays = {f"input_{tensor.name}": tensor.values for tensor in failure.draw.tensors}
    if failure.of_input:
        arrays["changed_input"] = failure.outputs[0].values
    else:
        for position, output in enumerate(failure.outputs):
            references = [reference for reference in failure.draw.references if reference.output == position]
            suffix = f"_{position}" if position else ""
            arrays |= {name + suffix: values for name, values in _of_output(output, references, context).items()}

    unfinished = Path(f"{path}.{os.getpid()}")
    try:
        unfinished.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("wb") as file:
            np.savez(file, **arrays)
        unfinished.replace(path)
    except OSError as error:
        if unfinished.exists():
            unfinished.unlink()
        return f"Its arrays couldn't be saved in {path}: {error.strerror}."
    return f"Saved in {path}: {', '.join(arrays)}."


def _of_output(output: Output, references: list[Reference], context: Context) -> Arrays:
    arrays: Arrays = {"output": output.values}
    for number, reference in enumerate(references):
        if output.values.shape != reference.shape:
            return arrays | {"expected": reference.expected}
        with np.errstate(all="ignore"):
            view = examine(output.values, reference, reference.limit_given(context.limit))
            expected = view.expected_output()
        if expected is not None:
            return arrays | {"expected": expected}
        name = f"view{number}"
        arrays |= {f"{name}_observed": view.observed, f"{name}_expected": view.expected}
    return arrays
