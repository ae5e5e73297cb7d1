"""An array's axes, and the words for places along them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernelmark.measure import axis_words

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Axis:
    name: str
    size: int  # in the output
    indices: Indices  # the place in the output of each value in view; it broadcasts against the view
    sampled: bool = False

    @property
    def singular(self) -> str:
        return axis_words.singular(self.name)

    @property
    def plural(self) -> str:
        return axis_words.plural(self.name)

    def at(self, index: object) -> str:
        return f"{axis_words.before_index(self.name)} {index}"

    def at_each(self, indices: str) -> str:
        return f"{axis_words.before_indices(self.name)} {indices}"

    @property
    def everywhere(self) -> str:
        return axis_words.whole(self.name)

    def where(self, mask: Mask) -> Indices:
        """The indices at which the mask holds anywhere, in order."""
        others = tuple(axis for axis, size in enumerate(self.indices.shape) if size == 1)
        return np.unique(self.indices[mask.any(axis=others, keepdims=True)])


def along(axis: int, shape: tuple[int, ...]) -> Indices:
    """The indices of an axis that is wholly in view."""
    return np.arange(shape[axis]).reshape([-1 if other == axis else 1 for other in range(len(shape))])


def axis_names(given: Sequence[str | None], rank: int) -> list[str]:
    """A distinct name for each axis, whether or not the workload gives any."""
    if len(given) != rank:
        return ["index"] if rank == 1 else [*(f"dim{axis}" for axis in range(rank - 2)), "row", "column"]
    names = [name or f"dim{axis}" for axis, name in enumerate(given)]
    return [f"{name} (axis {axis})" if names.count(name) > 1 else name for axis, name in enumerate(names)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int = 6) -> str:
    if len(items) > most:
        return f"{', '.join(items[:most])} and {len(items) - most:,} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
