"""Turn candidates into numbers, so that a model can tell which ones are alike.

Each parameter is seen in several ways: as a label, as a position among its sorted values and, for a size, by how it
is aligned. The surrogate learns which of these matter.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]
Floats = NDArray[np.floating[Any]]

LABELS = 64  # the most columns that one parameter's labels take
ITEMS = 8  # the leading items of a list that count as parameters of their own
ABSENT = object()

# Before any evidence, a value's position is expected to say more than its other traits.
POSITION_WEIGHT, TRAIT_WEIGHT = 0.5, 0.1


@dataclass(frozen=True)
class Feature:
    """One way to see a parameter: a number or a label for each of its distinct values."""

    parameter: int
    values: NDArray[Any]
    weight: float
    is_label: bool = False

    def columns(self, codes: NDArray[Any]) -> Floats:
        """Coordinates in which the most unlike values lie 1 apart."""
        values = self.values[codes[self.parameter]]
        if self.is_label:
            return np.eye(self.values.max() + 1, dtype=np.float32)[values] * math.sqrt(0.5)
        return ((values - self.values.min()) / np.ptp(self.values)).astype(np.float32)[:, None]


class Features:
    """The candidates as a table of small integers, from which coordinates are made for a few rows at a time."""

    def __init__(self, candidates: Sequence[Mapping[str, Any]]) -> None:
        self._features: list[Feature] = []
        columns: list[NDArray[Any]] = []
        for key in sorted(dict.fromkeys(chain.from_iterable(candidates)), key=str):
            levels, codes = _encode([candidate.get(key, ABSENT) for candidate in candidates])
            if len(levels) > 1:
                self._features += _describe(len(columns), levels)
                columns.append(codes)
        self._codes = np.array(columns).reshape(len(columns), len(candidates))
        self.weights = np.array([feature.weight for feature in self._features])

    def __len__(self) -> int:
        return int(self._codes.shape[1])

    def originals(self) -> Indices:
        """For each candidate, the index of the first one that equals it."""
        keys = np.zeros(self._codes.shape[1], np.int64)
        for codes in self._codes:
            if keys.max() >= 2**31:
                keys = np.unique(keys, return_inverse=True)[1]
            keys = keys * (int(codes.max()) + 1) + codes
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return first[inverse]

    def coordinates(self, indices: Indices) -> tuple[Floats, Indices]:
        """A row for each candidate, and the feature that each column belongs to."""
        codes = self._codes[:, indices]
        blocks = [feature.columns(codes) for feature in self._features]
        return np.hstack(blocks), np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])

    def distances(self, index: int) -> Floats:
        """From one candidate to all: 1 for each parameter that differs, and up to 1 more for how far."""
        total = np.zeros(self._codes.shape[1], np.float32)
        for codes in self._codes:
            steps = np.abs(np.arange(int(codes.max()) + 1, dtype=np.float32) - int(codes[index]))
            total += (np.sign(steps) + steps / len(steps)).take(codes)
        return total


def _encode(values: Sequence[Any]) -> tuple[list[Any], NDArray[Any]]:
    """The distinct values, numbers first and in order, and each value's place among them."""
    try:
        distinct = dict.fromkeys(values)
    except TypeError:
        values = [_hashable(value) for value in values]
        distinct = dict.fromkeys(values)
    levels = sorted(filter(_is_number, distinct)) + [value for value in distinct if not _is_number(value)]
    places = {value: place for place, value in enumerate(levels)}
    return levels, np.fromiter(map(places.__getitem__, values), np.min_scalar_type(len(levels)), len(values))


def _hashable(value: Any) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, dict):
        return (*(_hashable(item) for item in sorted(value.items(), key=lambda item: str(item[0]))), dict)
    if not isinstance(value, Hashable):
        raise TypeError(f"a candidate's values must be hashable, lists or dicts, not {type(value).__name__}")
    return value


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Real) and value == value


def _describe(parameter: int, values: Sequence[Any]) -> Iterator[Feature]:
    """The features that tell a parameter's values apart."""
    levels, codes = _encode(values)
    if len(levels) <= 2:
        if len(levels) == 2:
            yield Feature(parameter, codes, TRAIT_WEIGHT)
        return
    numbers = list(filter(_is_number, levels))
    if len(levels) <= LABELS or len(levels) > len(numbers) + 1:
        yield Feature(parameter, codes.astype(np.intp) % LABELS, TRAIT_WEIGHT, is_label=True)
    if numbers:
        yield Feature(parameter, np.minimum(codes, len(numbers)), POSITION_WEIGHT)
    # Hardware favours sizes that fill its warps, vectors and cache lines.
    sizes = [int(number) for number in numbers if 0 < number < math.inf and number % 1 == 0]
    if len(sizes) > 2 and any(size.bit_count() > 1 for size in sizes):
        traits = {size: (size.bit_count() == 1, (size & -size).bit_length()) for size in sizes}
        for trait in np.array([traits.get(level, (0, 0)) for level in levels]).T:
            if np.ptp(trait):
                yield Feature(parameter, trait[codes], TRAIT_WEIGHT)
    for item in range(min(ITEMS, max(len(level) if isinstance(level, tuple) else 0 for level in levels))):
        items = [value[item] if isinstance(value, tuple) and item < len(value) else ABSENT for value in values]
        yield from _describe(parameter, items)
