"""A small map of where the wrong values are."""

import numpy as np

from kernelmark.measure.diagnosis.axes import Axis, Indices
from kernelmark.measure.diagnosis.evidence import Marks
from kernelmark.measure.diagnosis.model import ErrorMap, MapAxis
from kernelmark.measure.diagnosis.regions import Box

MOST_DOWN, MOST_ACROSS = 16, 64
_LEAST_SHARE = 0.01  # so that one wrong value in a large cell is never rounded away


def error_map(name: str, marks: Marks, around: Box) -> ErrorMap | None:
    """Along the two axes that narrow the fault down the most, or else the last two."""
    spans = [span for span in reversed(around.spans) if span.axis.size > 1]
    telling = [span.axis for span in sorted(spans, key=lambda span: len(span.indices) / len(span.checked))[:2]]
    if not telling:
        return None
    *upper, across = (axis for axis in marks.axes if axis in telling)

    across_scale, cell = _scale(across, MOST_ACROSS)
    width, height, down_scale = len(across_scale.edges) - 1, 1, None
    if upper:
        down_scale, line = _scale(upper[0], MOST_DOWN)
        height, cell = len(down_scale.edges) - 1, line * width + cell

    others = tuple(axis for axis, size in enumerate(cell.shape) if size == 1)
    wrong = np.bincount(cell.ravel(), marks.wrong.sum(axis=others).ravel(), height * width)
    checked = np.bincount(cell.ravel(), minlength=height * width) * (marks.wrong.size // cell.size)
    shares = [_share(float(count), int(total)) for count, total in zip(wrong, checked, strict=True)]
    cells = [shares[start : start + width] for start in range(0, len(shares), width)]
    return ErrorMap(array=name, down=down_scale, across=across_scale, cells=cells)


def _scale(axis: Axis, most: int) -> tuple[MapAxis, Indices]:
    """Also each value's cell. A cell's width is a power of two, so that its edges fall on those of tiles."""
    step = 1 << ((axis.size - 1) // most).bit_length()
    return MapAxis(name=axis.name, edges=[*range(0, axis.size, step), axis.size]), axis.indices // step


def _share(wrong: float, checked: int) -> float | None:
    if not checked:
        return None
    return max(round(wrong / checked, 2), _LEAST_SHARE) if wrong else 0.0
