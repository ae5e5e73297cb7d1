"""Your own kernels.

kernelmark run --load examples/my_kernel.py --set rows=512
kernelmark tune --load examples/my_kernel.py --set rows=512 --kernel tiled
"""

from collections.abc import Callable

import numpy as np

import kernelmark
from kernelmark.workloads import Gram


@kernelmark.kernel("gram")
def general(case: Gram) -> Callable[[np.ndarray], np.ndarray]:
    """This set-up is not timed. The function that it returns is."""
    return lambda x: (x @ x.mT.copy()).astype(x.dtype, copy=False)


@kernelmark.kernel("gram", space={"block": [64, 128, 256]})
def tiled(case: Gram, block: int) -> Callable[[np.ndarray], np.ndarray]:
    """Compute the lower triangle in bands, and mirror it."""
    if case.batch:
        raise kernelmark.Unsupported("it takes one matrix at a time")

    def run(x: np.ndarray) -> np.ndarray:
        out = np.empty((case.rows, case.rows), x.dtype)
        for start in range(0, case.rows, block):
            stop = start + block
            out[start:stop, :stop] = x[start:stop] @ x[:stop].T
            out[:start, start:stop] = out[start:stop, :start].T
        return out

    return run
