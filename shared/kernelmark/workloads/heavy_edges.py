"""A draw for long sums of products. In a random sum of thousands, one missing term is smaller than a rounding."""

from math import sqrt

import numpy as np

from kernelmark.workloads.draws import ExposingDraw
from kernelmark.workloads.precision import Floats
from kernelmark.workloads.reference import edges
from kernelmark.workloads.tensor import normal

HEAVY_EDGES = ExposingDraw("heavy edge columns")


def heavy_edges(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Each row has about its usual norm, but half of its square lies in the few columns where loops go wrong."""
    values, columns = normal(rng, shape), edges(shape[-1])
    values[:, columns] *= sqrt(shape[-1] / len(columns))
    values *= np.float32(sqrt(0.5))
    return values


def heaviness(width: int) -> float:
    """The mean square of a product of two such values."""
    count = len(edges(width))
    return (width / count + 1 - count / width) / 4
