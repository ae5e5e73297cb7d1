"""Newton-Schulz with half the products: each symmetric one fills a triangle, and wide input iterates on XXᵀ."""

import numpy as np

from kernelmark.algorithms.plain import Function
from kernelmark.algorithms.schedule import Schedule
from kernelmark.backend import Array
from kernelmark.backends.numpy.panels import Panels
from kernelmark.workloads import NewtonSchulz
from kernelmark.workloads.newton_schulz import EPSILON


def _normalise(x: Array) -> Array:
    norm = np.sqrt(np.einsum("...ij,...ij->...i", x, x).sum(-1))[..., None, None]
    return x / (norm + EPSILON)


def newton_schulz(case: NewtonSchulz, panel: int) -> Function:
    schedule = Schedule.choose(case.rows, case.cols, case.steps, pairs=False)
    products = Panels(panel)
    return lambda g: schedule.run(g, _normalise, products)
