"""Three draws whose answers are known exactly, for every row and in linear time.

With random inputs, one key among thousands has less weight than a 16-bit rounding, the logits are too small to overflow
anything, and the oracle can afford only a sample of a long sequence's rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import log2, sqrt
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelmark.workloads.draws import ExposingDraw
from kernelmark.workloads.masks import dense_span, stripe_offset
from kernelmark.workloads.precision import ROUNDOFF, Floats
from kernelmark.workloads.reference import Matrices, Reference
from kernelmark.workloads.rotary import angles, rotated
from kernelmark.workloads.tensor import Tensor

if TYPE_CHECKING:
    from kernelmark.workloads.attention import Attention

Integers = NDArray[np.intp]

EQUAL_WEIGHTS = ExposingDraw("equal logits")
TOWERING_LOGITS = ExposingDraw("large logits", extreme=True)
EQUAL_VALUES = ExposingDraw("large, equal values", extreme=True)

AXES = ("sequence", "head", "query", "column")
KEY_AXES = ("sequence", "head", "key", "column")
_STEP = 16  # of the telescoping values, so that their mean over many keys is still a normal float16
_ONE_KEY_LIMIT = 0.125  # a row with a key too many or too few is off by about 100%


def telescoping(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """The differences of random bits. However long a run of them is, its sum is as small as any one of them.

    So where all weights are equal, a key that is dropped, counted twice or wrongly seen changes the whole answer.
    """
    keys, width = shape
    return _STEP * np.diff(rng.integers(2, size=(keys + 1, width), dtype=np.int8), axis=0).astype(np.float32)


def _spans(case: Attention, length: int) -> tuple[Integers, Integers]:
    return dense_span(case, np.arange(length - case.q_len, length), length)


def _in_stripe(case: Attention, head: int, length: int) -> NDArray[np.bool_]:
    block = np.arange(length)[:, None] // case.block_size
    return (block + stripe_offset(case, head)) % case.vert_stride == 0


def sum_of_visible(case: Attention, head: int, terms: Floats) -> Floats:
    """For each query, the sum of the terms of the keys that it sees."""

    def prefix_sums(x: Floats) -> Floats:
        sums = np.zeros((len(x) + 1, x.shape[1]), x.dtype)
        np.cumsum(x, axis=0, out=sums[1:])
        return sums

    start, stop = _spans(case, len(terms))
    sums = prefix_sums(terms)
    total = sums[stop] - sums[start]
    if case.mask == "block-sparse":
        total += prefix_sums(terms * _in_stripe(case, head, len(terms)))[start]
    return total


def sum_of_viewers(case: Attention, head: int, length: int, terms: Floats) -> Floats:
    """For each key, the sum of the terms of the queries that see it."""

    def of_those_beyond(edges: Integers) -> Floats:
        """For each key, the sum over the queries whose edge lies after it. Edges never decrease."""
        suffix_sums = np.zeros((len(terms) + 1, terms.shape[1]))
        suffix_sums[:-1] = np.cumsum(terms[::-1], axis=0)[::-1]
        return suffix_sums[np.searchsorted(edges, np.arange(length), side="right")]

    start, stop = _spans(case, length)
    too_late = of_those_beyond(start)
    if case.mask == "block-sparse":
        too_late *= ~_in_stripe(case, head, length)
    return of_those_beyond(stop) - too_late


def equal_weights_references(case: Attention, inputs: Sequence[Tensor]) -> list[Reference]:
    """Each row is the mean of its visible values. It is judged as their sum, so that all rows are of one size."""
    v = inputs[2]

    def expect(b: int, head: int) -> Floats:
        return sum_of_visible(case, head, v.matrix(b, head // case.group)[: case.lengths[b]])

    def as_sums(means: Floats, b: int, head: int) -> Floats:
        counts = sum_of_visible(case, head, np.ones((case.lengths[b], 1)))
        return means * np.where(counts > 0, counts, case.kv_len)

    # Each run of visible keys adds to a sum, and so makes one key a smaller part of it.
    runs = 1 + (case.kv_len / (case.block_size * case.vert_stride) if case.mask == "block-sparse" else 0)

    def limit(ordinary: float) -> float:
        # The terms cancel, but their roundings need not: those grow as they would with random values.
        return max(ordinary, min(ordinary * sqrt(case.kv_len), _ONE_KEY_LIMIT / sqrt(runs)))

    output = Matrices(shape=case.output_shape, axes=AXES, seed=v.seed, view=as_sums)
    return output.references(expect, limit=limit, typical_norm=_STEP * sqrt(case.value_dim))


def equal_values(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """The same vector for every key. Nothing cancels, so a narrow sum overflows and any weight that is lost shows."""
    keys, width = shape
    return np.tile(rng.uniform(128, 256, width) * rng.choice([-1, 1], width), (keys, 1)).astype(np.float32)


def equal_values_limit(case: Attention) -> float:
    """A float32 sum of terms of one sign may round them all the same way."""
    return min(case.kv_len * ROUNDOFF["float32"], 0.01)


def equal_values_references(case: Attention, inputs: Sequence[Tensor]) -> list[Reference]:
    """Whatever the weights are, they add up to 1. So each row that sees a key is that vector."""
    v = inputs[2]

    def expect(b: int, head: int) -> Floats:
        start, stop = _spans(case, case.lengths[b])
        return (stop > start)[:, None] * v.matrix(b, head // case.group)[0]

    least = equal_values_limit(case)
    output = Matrices(shape=case.output_shape, axes=AXES, seed=v.seed)
    return output.references(expect, limit=lambda limit: max(limit, least))


class Targets(NamedTuple):
    """For each query of one head."""

    key: Integers  # the one whose logit towers over the others
    found: NDArray[np.bool_]  # whether it sees any key that has a code
    negative: NDArray[np.bool_]  # whether all its logits are shifted far below zero


@dataclass(frozen=True)
class Towers:
    """Queries and keys such that each query gives all its weight to one key, whose value is then the answer.

    A key spells its own number in signs, and a query spells its target's, so their logit is `height` and any other is
    far lower. The last coordinate shifts every second query's logits down by twice the height. Heads too narrow to
    number all the keys number some, evenly spaced.
    """

    case: Attention
    seed: tuple[int, ...]
    height: float

    @staticmethod
    def usual_height(case: Attention) -> float:
        """Enough to overflow exp in float64. In float16 the logits fit, but a product that isn't yet scaled doesn't."""
        return min(max(8e4 * case.scale, 2.0**10), 2.0**14) if case.dtype == "float16" else 2.0**10

    @staticmethod
    def fit(case: Attention, height: float) -> bool:
        """Whether float16 can hold the queries and keys, which it can unless the scale is absurd."""
        return 1e-6 * case.head_dim < height / case.scale < 1e8

    @staticmethod
    def least_limit(height: float) -> float:
        """A weight is as far off as its logit, which float32 rounds."""
        return 4 * ROUNDOFF["float32"] * height

    @property
    def _width(self) -> int:
        return max(1, self.case.head_dim - 1)

    @property
    def _bits(self) -> int:
        return min(self._width, max(1, (self.case.kv_len - 1).bit_length()))

    @property
    def _spacing(self) -> int:
        return -(-self.case.kv_len // 2**self._bits)

    def _codes(self, b: int, kv_head: int, keys: Integers) -> NDArray[np.int8]:
        """Each bit of a key's number is repeated across the width, so that one bit is a large part of a logit."""
        bits = ((keys // self._spacing)[:, None] >> np.arange(self._bits) & 1).astype(np.int8)
        flips = np.random.default_rng([*self.seed, b, kv_head]).integers(2, size=self._width, dtype=np.int8)
        return 1 - 2 * (bits[:, np.arange(self._width) % self._bits] ^ flips)

    def _decoys(self, length: int) -> list[int]:
        """Keys that the shift spares, so that they swamp any query from which they should be hidden."""
        start, stop = _spans(self.case, length)
        hidden_first = self.case.mask == "window" and start[-1] > 0
        hidden_last = stop[0] < length
        return [key for key, hidden in ((0, hidden_first), (length - 1, hidden_last)) if hidden]

    def targets(self, b: int, head: int) -> Targets:
        """The queries take turns at the newest key that they see, the oldest of its run, and any other."""
        case, length, spacing = self.case, self.case.lengths[b], self._spacing
        rng, queries = np.random.default_rng([*self.seed, b, head, 0]), np.arange(case.q_len)
        start, stop = _spans(case, length)
        oldest, newest = -(-start // spacing), (stop - 1) // spacing
        in_run = rng.integers(oldest, np.maximum(oldest, newest) + 1)
        anywhere = rng.integers(np.maximum(newest, 0) + 1)  # under block-sparse, it may lie in a stripe
        other = np.where(case.visible(head, queries, spacing * anywhere, length), anywhere, in_run)
        turn = queries[::-1] + head + b
        negative = turn % 2 == 0
        for decoy in self._decoys(length):
            negative &= ~case.visible(head, queries, np.intp(decoy), length)
        return Targets(spacing * np.choose(turn % 3, [newest, oldest, other]), oldest <= newest, negative)

    def _key_sizes(self) -> tuple[float, float]:
        """Of a code's coordinates and of the shift's. They are powers of two, and about as large as the queries'."""
        product = self.height / self.case.scale
        return 2.0 ** round(log2(product / self._width) / 2), 2.0 ** round(log2(2 * product) / 2)

    def keys(self, empty: Floats, b: int, kv_head: int) -> Floats:
        length, (code_size, shift_size) = self.case.lengths[b], self._key_sizes()
        numbered = np.arange(0, length, self._spacing)
        empty[numbered, : self._width] = code_size * self._codes(b, kv_head, numbered)
        empty[:length, self._width :] = shift_size
        empty[self._decoys(length), self._width :] = 0
        newest = slice(max(0, length - self.case.q_len), length)
        empty[newest] = self._turned_back(empty[newest], length)
        return empty

    def queries(self, empty: Floats, b: int, head: int) -> Floats:
        targets, (code_size, shift_size) = self.targets(b, head), self._key_sizes()
        product = self.height / self.case.scale
        codes = self._codes(b, head // self.case.group, targets.key)
        empty[:, : self._width] = np.float32(product / (self._width * code_size)) * codes
        empty[targets.negative, self._width :] = -2 * product / shift_size
        return self._turned_back(empty, self.case.lengths[b])

    def _turned_back(self, newest: Floats, length: int) -> Floats:
        """What the kernel's rotary embedding will turn into these."""
        if self.case.rotary == "none":
            return newest
        angle = angles(np.arange(length - self.case.q_len, length), self.case.head_dim // 2)
        return rotated(newest, np.cos(angle), -np.sin(angle), self.case.rotary)

    def known_rows(self, rows: Floats, b: int, head: int) -> Floats:
        """A query that sees keys, but none with a code, has no simple answer. Its row becomes zero."""
        if self._spacing == 1:
            return rows
        start, stop = _spans(self.case, self.case.lengths[b])
        return rows * (self.targets(b, head).found | (stop <= start))[:, None]

    def references(self, v: Tensor) -> list[Reference]:
        case = self.case

        def expect(b: int, head: int) -> Floats:
            targets = self.targets(b, head)
            values = v.matrix(b, head // case.group)[np.where(targets.found, targets.key, 0)]
            return values * targets.found[:, None]

        output = Matrices(shape=case.output_shape, axes=AXES, seed=self.seed, view=self.known_rows)
        least = self.least_limit(self.height)
        return output.references(expect, limit=lambda limit: max(limit, least), typical_norm=sqrt(case.value_dim))
