"""How long one check takes at the largest published sizes: making the inputs, the oracle, and judging an output.

Judging takes as long whatever the output holds, so an array of ones stands in for minutes of a kernel's time.
"""

from functools import partial

import numpy as np

from benchmarks.figures import publish, timed
from kernelmark.measure.parity import Output, judge
from kernelmark.workloads import Attention, Case, DecayAttention, Gram, NewtonSchulz

CASES: dict[Case, str] = {
    Attention(heads=1, q_len=75_600, kv_len=75_600, head_dim=128): "5 s",
    Attention(heads=1, q_len=75_600, kv_len=75_600, head_dim=128, mask="block-sparse"): "5 s",
    NewtonSchulz(rows=8192, cols=8192): "20 s",
    NewtonSchulz(rows=8192, cols=8192, spectrum="harmonic"): "20 s",
    Gram(rows=8192, cols=8192): "",
    DecayAttention(time=131_072, latent=128, embd=128): "",
}


def check(case: Case) -> int | None:
    output = Output(np.ones(case.output_shape, np.float32), case.dtype)
    return judge([output], case.oracle(case.inputs(1)), case.dtype, case.limit(case.dtype)).rows_checked


def main() -> None:
    rows = []
    for case, target in CASES.items():
        count, seconds = timed(partial(check, case))
        rows.append(
            {"case": f"{case.workload} {case.name}", "rows": f"{count:,}", "time": f"{seconds:.1f} s", "target": target}
        )
    publish("One check", rows)


if __name__ == "__main__":
    main()
