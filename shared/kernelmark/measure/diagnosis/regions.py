"""Where the wrong values lie: in a few boxes, each of which is a set of indices along every axis."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from kernelmark.measure.diagnosis.axes import Axis, Indices, Mask, listed
from kernelmark.measure.diagnosis.evidence import Marks

DENSE = 0.7  # of a box's values must be wrong; the others may be nearly right by chance
_MOST_BOXES = 3
_FEWEST_REPEATS = 4  # of a period, before it is named


@dataclass(frozen=True, eq=False)
class Span:
    """A box's indices along one axis."""

    axis: Axis
    indices: Indices
    checked: Indices  # all that are in view

    @property
    def whole(self) -> bool:
        return len(self.indices) == len(self.checked)

    @cached_property
    def runs(self) -> list[tuple[int, int]]:
        """The first and last of each stretch that no right index interrupts."""
        breaks = np.flatnonzero(np.diff(np.searchsorted(self.checked, self.indices)) > 1) + 1
        return [(int(run[0]), int(run[-1])) for run in np.split(self.indices, breaks)]

    @property
    def edges(self) -> list[int] | None:
        """Where right turns to wrong, or back. None if a sample leaves any of those places in doubt."""
        bounds = [bound for first, last in self.runs for bound in (first, last + 1) if 0 < bound < self.axis.size]
        return bounds if np.isin([[bound - 1, bound] for bound in bounds], self.checked).all() else None

    @property
    def period(self) -> int | None:
        """The distance between runs that are all alike, and evenly spaced."""
        if self.axis.sampled or len(self.runs) < _FEWEST_REPEATS:
            return None
        firsts, lasts = np.array(self.runs).T
        steps = np.unique(np.diff(firsts))
        return int(steps[0]) if len(steps) == 1 and len(np.unique(lasts - firsts)) == 1 else None

    def __str__(self) -> str:
        axis = self.axis
        if self.whole:
            return axis.everywhere
        ranges = [str(first) if first == last else f"{first}–{last}" for first, last in self.runs]
        if len(self.indices) == 1:
            return f"{axis.at(ranges[0])} of {axis.size}"
        if self.period:
            return f"{axis.at_each(ranges[0])}, {ranges[1]}, … {ranges[-1]} (every {self.period}) of {axis.size}"
        if len(ranges) > 6:
            return f"{len(self.indices):,} {axis.plural} from {self.indices[0]} to {self.indices[-1]} of {axis.size}"
        return f"{axis.at_each(listed(ranges))} of {axis.size}"


@dataclass(frozen=True, eq=False)
class Box:
    spans: list[Span]
    inside: Mask

    @property
    def narrowed(self) -> list[Span]:
        return [span for span in self.spans if not span.whole]

    def __str__(self) -> str:
        whole = [span for span in self.spans if span.whole and span.axis.size > 1]
        return "; ".join(map(str, [*self.narrowed, *whole]))


def enclosing(marks: Marks, mask: Mask) -> Box:
    """The smallest box around some values."""
    chosen = [axis.where(mask) for axis in marks.axes]
    within = [np.isin(axis.indices, indices) for axis, indices in zip(marks.axes, chosen, strict=True)]

    def all_of(conditions: list[Mask]) -> Mask:
        return np.broadcast_to(reduce(np.logical_and, conditions, np.True_), mask.shape)

    spans = []
    for position, (axis, indices) in enumerate(zip(marks.axes, chosen, strict=True)):
        # Each matrix has its own sample, so only the samples of the box's matrices count.
        checked = axis.where(all_of(within[:position])) if axis.sampled else np.arange(axis.size)
        spans.append(Span(axis, indices, checked))
    return Box(spans, all_of(within))


def share_wrong(marks: Marks, where: Mask) -> float:
    return np.count_nonzero(marks.wrong & where) / np.count_nonzero(where)


def dense_boxes(marks: Marks) -> list[Box]:
    """A few boxes that hold every wrong value, and little else. There are none where the values are scattered."""
    boxes: list[Box] = []
    left = marks.wrong
    while left.any() and len(boxes) < _MOST_BOXES:
        box = _largest_dense_box(marks, left)
        if box is None:
            return []
        boxes.append(box)
        left = left & ~box.inside
    if left.any():
        return []
    return [*boxes[:1], *(_widened(marks, box) for box in boxes[1:])]


def _widened(marks: Marks, box: Box) -> Box:
    """A box that crosses an earlier one has lost the values that they share. This gives them back."""
    wider = [enclosing(marks, marks.wrong & np.isin(span.axis.indices, span.indices)) for span in box.narrowed]
    dense = [one for one in wider if share_wrong(marks, one.inside) >= DENSE]
    return max([box, *dense], key=lambda one: int(np.count_nonzero(one.inside)))


def _largest_dense_box(marks: Marks, left: Mask) -> Box | None:
    """The box around all that is left, if that is dense. Otherwise, the one around its dense slices along one axis."""
    around = enclosing(marks, left)
    if share_wrong(marks, around.inside) >= DENSE:
        return around
    parts = [left & _dense_slices(marks, around, axis) for axis in marks.axes]
    largest = max(parts, key=np.count_nonzero)
    if not largest.any():
        first = around.narrowed[0] if around.narrowed else None
        if first is None or len(first.runs) == 1:
            return None
        largest = left & (first.axis.indices <= first.runs[0][1])  # boxes that lie apart
    box = enclosing(marks, largest)
    return box if share_wrong(marks, box.inside) >= DENSE else None


def _dense_slices(marks: Marks, box: Box, axis: Axis) -> Mask:
    others = tuple(other for other, size in enumerate(axis.indices.shape) if size == 1)
    wrong, total = (mask.sum(axis=others, keepdims=True) for mask in (marks.wrong & box.inside, box.inside))
    return np.asarray((wrong >= DENSE * total) & (total > 0))
