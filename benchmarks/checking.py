"""How long checking takes at the largest published sizes: making the inputs, the oracle, and judging an output.

Judging takes about as long whatever the output holds, so an array of ones stands in for minutes of a kernel's time.
"""

from collections.abc import Sequence
from time import process_time

import numpy as np

from benchmarks.figures import publish
from kernelmark.measure.parity import Output, judge
from kernelmark.workloads import Attention, Case, DecayAttention, Gram, NewtonSchulz
from kernelmark.workloads.draws import Draw

CASES = [
    Attention(heads=1, q_len=75_600, kv_len=75_600, head_dim=128),
    Attention(heads=1, q_len=75_600, kv_len=75_600, head_dim=128, mask="block-sparse"),
    NewtonSchulz(rows=8192, cols=8192),
    NewtonSchulz(rows=8192, cols=8192, spectrum="harmonic"),
    Gram(rows=8192, cols=8192),
    DecayAttention(time=131_072, latent=128, embd=128),
]


def processor_time(case: Case, draws: Sequence[Draw]) -> str:
    """Summed over all threads."""
    output = Output(np.ones(case.output_shape, np.float32), case.dtype)
    start = process_time()
    for draw in draws:
        inputs = case.inputs(draw)
        for tensor in inputs:
            tensor.values  # noqa: B018
        for reference in case.oracle(inputs):
            if not reference.optional:  # one at a time, since judging stops at the first that fails
                judge([output], [reference], case.dtype, case.limit(case.dtype))
    return f"{process_time() - start:.1f} s"


def main() -> None:
    rows = [
        {
            "case": f"{case.workload} {case.name}",
            "one random draw": processor_time(case, [1]),
            "all exposing draws": processor_time(case, case.exposing_draws()),
        }
        for case in CASES
    ]
    publish("Processor time to check a kernel", rows)


if __name__ == "__main__":
    main()
