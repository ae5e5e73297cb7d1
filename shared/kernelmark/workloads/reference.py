"""What an oracle says of a kernel's outputs, and the two ways to keep that cheap at large sizes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernelmark.workloads.precision import Floats

PROBES = 8


@dataclass(frozen=True, kw_only=True)
class Reference:
    """The float64 value of some view of one output. The view's last axis is a row; the others number the rows."""

    shape: tuple[int, ...]  # of the whole output
    values: Floats
    observe: Callable[[Floats], Floats] = lambda output: output
    locate: Callable[[tuple[int, ...]], tuple[int, ...]] = lambda row: row  # a row's index in the output
    name: str = "output"
    output: int = 0  # the position among the kernel's outputs
    optional: bool = False  # whether a kernel may leave that output out
    typical_norm: float = 0.0  # of a row, but for chance cancellation, which no kernel can be blamed for
    derived: bool = False  # whether the view is other than some of the output's own entries


def probes(seed: tuple[int, ...], width: int) -> Floats:
    """Random directions. A row multiplied by them keeps its norm, and its error, on average."""
    return np.random.default_rng([*seed, width]).standard_normal((width, PROBES)) / np.sqrt(PROBES)


def sample_rows(rng: np.random.Generator, length: int, count: int) -> NDArray[np.intp]:
    """About `count` rows: the ends, both sides of the outermost tile edges, other edges, and any at random."""
    if length <= count:
        return np.arange(length)
    tiles = 2 ** np.arange(3, 14)
    edges = np.concatenate([[1, length - 1], tiles, (length - 1) // tiles * tiles])
    spare = max(count - 2 * len(edges), 16)
    edges = np.concatenate([edges, 64 * rng.integers(length // 64 + 1, size=spare // 4)])
    rows = np.concatenate([edges - 1, edges, rng.integers(length, size=spare // 2)])
    return np.unique(rows[(rows >= 0) & (rows < length)])


def by_matrix(function: Callable[..., Floats], lead: tuple[int, ...]) -> Floats:
    """Stack `function(*index)` over the batch rows and heads, so that only one is ever held in float64."""
    results = np.stack([function(*index) for index in np.ndindex(lead)])
    return results.reshape(*lead, *results.shape[1:])


def project(output: Floats, directions: Floats) -> Floats:
    return by_matrix(lambda *index: output[index] @ directions, output.shape[:-2])
