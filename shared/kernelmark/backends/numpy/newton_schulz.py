"""Newton-Schulz with half the products: each symmetric one fills a triangle, and wide input iterates on XXᵀ."""

import numpy as np

from kernelmark.algorithms.newton_schulz import gram_groups, iterate
from kernelmark.algorithms.plain import Function
from kernelmark.backend import Array
from kernelmark.backends.numpy.panels import Panels
from kernelmark.workloads import NewtonSchulz
from kernelmark.workloads.newton_schulz import EPSILON


def newton_schulz(case: NewtonSchulz, panel: int) -> Function:
    tall, products = case.rows > case.cols, Panels(panel)
    short, long = sorted((case.rows, case.cols))
    groups = gram_groups(case.steps) if long >= 1.5 * short else [1] * case.steps

    def run(g: Array) -> Array:
        x = g.mT if tall else g
        norm = np.sqrt(np.einsum("...ij,...ij->...i", x, x).sum(-1))[..., None, None]
        x = iterate(x / (norm + EPSILON), groups, products)
        return x.mT if tall else x

    return run
