"""The cases on which `doctor --check` tries the shipped kernels."""

from collections.abc import Iterator

from kernelmark.workloads import Case
from kernelmark.workloads.case import Params

_DTYPES = ("float32", "float16", "bfloat16")
_MATRIX = {"rows": 40, "cols": 72}
_ATTENTION = {"heads": 2, "q_len": 70, "kv_len": 70}

# Any other workload is tried with its defaults.
_SHAPES: dict[str, list[Params]] = {
    "gram": [_MATRIX],
    "newton-schulz": [_MATRIX],
    "decay-attention": [{"time": 33, "latent": 72, "embd": 24}],
    "attention": [
        _ATTENTION | {"mask": "causal", "head_dim": 64},
        _ATTENTION | {"mask": "block-sparse", "head_dim": 128, "capacity": 128},
    ],
}


def small_cases(workload: type[Case]) -> Iterator[Case]:
    """A kernel is tried on the first of these that it supports."""
    for shape in _SHAPES.get(workload.workload, [{}]):
        for dtype in _DTYPES:
            yield workload.create(shape | {"dtype": dtype})
