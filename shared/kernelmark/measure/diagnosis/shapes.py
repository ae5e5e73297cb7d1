"""Patterns in where the wrong values lie: a tail, tiles, a triangle, or the end of memory."""

from collections.abc import Iterator, Mapping, Sequence
from math import gcd, prod

import numpy as np

from kernelmark.measure.diagnosis.axes import Mask, counted, listed
from kernelmark.measure.diagnosis.evidence import Marks
from kernelmark.measure.diagnosis.regions import DENSE, Box, Span, share_wrong
from kernelmark.workloads.precision import rounded

_TILES = (8, 16, 32, 64, 128, 256, 512, 1024)
_INTEGER_ENDS = {2**15: "int16", 2**16: "uint16", 2**31: "int32", 2**32: "uint32"}
_FEWEST_FOR_TRIANGLE = 8  # rows and columns


def _tiles_that_leave(start: int, size: int) -> str:
    """The usual sizes of tile whose whole tiles end just there."""
    tiles = [tile for tile in _TILES if size // tile * tile == start]
    if len(tiles) > 3:
        return f"any size from {tiles[0]} to {tiles[-1]}"
    return listed(list(map(str, tiles))).replace(" and ", " or ") if tiles else ""


def _tail_start(span: Span) -> int | None:
    edges = span.edges
    is_tail = edges and len(edges) == 1 and span.runs[0][0] == edges[0] and 2 * edges[0] >= span.axis.size
    return edges[0] if edges and is_tail else None


def box_patterns(boxes: Sequence[Box]) -> Iterator[str]:
    spans = [span for box in boxes for span in box.narrowed]
    tails = [tail for tail in map(_tail, spans) if tail]
    yield from tails
    yield from filter(None, map(_inexact_indices, spans))

    if len(tails) == len(spans) or any(span.edges is None for span in spans):
        return
    edges = [edge for span in spans if span.axis.size > _TILES[0] for edge in span.edges or []]
    common = gcd(*edges)
    tile = common & -common
    if len(edges) >= 2 and tile >= _TILES[0]:
        yield f"The region is made of whole tiles: each of its edges is a multiple of {tile}."


def _tail(span: Span) -> str | None:
    start, axis = _tail_start(span), span.axis
    if not start or not (tiles := _tiles_that_leave(start, axis.size)):
        return None
    count = axis.size - start
    last = axis.singular if count == 1 else f"{count} of the {axis.plural}"
    return f"That is a tail: the last {last}, after whole tiles of {tiles}."


def _inexact_indices(span: Span) -> str | None:
    """As when a position is held in a narrow float."""
    for dtype in ("bfloat16", "float16"):
        inexact = span.checked[rounded(span.checked, dtype) != span.checked]
        if len(span.runs) >= 3 and np.array_equal(inexact, span.indices):
            return f"Those are just the {span.axis.plural} whose index {dtype} can't hold exactly."
    return None


def overflow_patterns(boxes: Sequence[Box], inputs: Mapping[str, tuple[int, ...]]) -> Iterator[str]:
    """Where a tail begins just as an index, or an offset into an input, outgrows a type of integer."""
    for span in (span for box in boxes for span in box.narrowed):
        if not (start := _tail_start(span)):
            continue
        axis = span.axis
        if start in _INTEGER_ENDS:
            yield f"It begins at index {start:,}, the first that {_INTEGER_ENDS[start]} can't hold."
            return
        for name, shape in inputs.items():
            strides = [prod(shape[place + 1 :]) for place, size in enumerate(shape) if size == axis.size]
            for end, kind in _INTEGER_ENDS.items():
                if any(start * stride <= end < (start + 1) * stride for stride in strides):
                    where = f"the {axis.singular} where offsets into {name} reach {end:,}"
                    yield f"It begins at {where}, too large for {kind}."
                    return


def other_shape(marks: Marks) -> tuple[str, Mask] | None:
    """A region that no few boxes describe well, with the words for it."""
    if len(marks.axes) < 2 or marks.wrong.ndim != len(marks.axes) or any(axis.sampled for axis in marks.axes):
        return None
    return _end_of_memory(marks) or _triangle(marks)


def _end_of_memory(marks: Marks) -> tuple[str, Mask] | None:
    flat = marks.wrong.ravel()
    start = int(flat.argmax())
    count = flat.size - start
    starts_within_a_row = start % marks.wrong.shape[-1] != 0
    if not starts_within_a_row or count < 2 or 2 * count > flat.size or flat[start:].mean() < 0.95:
        return None
    tiles = _tiles_that_leave(start, flat.size)
    if not tiles and count <= marks.wrong.shape[-1]:
        return None
    first = tuple(map(int, np.unravel_index(start, marks.wrong.shape)))
    words = f"the last {counted(count, 'value')} in memory, from {marks.named(first)} on"
    region = (np.arange(flat.size) >= start).reshape(marks.wrong.shape)
    return words + (f": the tail after whole blocks of {tiles}" if tiles else ""), region


def _triangle(marks: Marks) -> tuple[str, Mask] | None:
    down, across = marks.axes[-2:]
    if min(down.size, across.size) < _FEWEST_FOR_TRIANGLE:
        return None
    offset = across.indices.astype(np.int32) - down.indices.astype(np.int32)
    regions = {
        "on the diagonal": offset == 0,
        "above the diagonal": offset > 0,
        "below the diagonal": offset < 0,
        "on and above the diagonal": offset >= 0,
        "on and below the diagonal": offset <= 0,
        "off the diagonal": offset != 0,
    }
    for words, in_matrix in regions.items():
        region = np.broadcast_to(in_matrix, marks.wrong.shape)
        if not (marks.wrong & ~region).any() and share_wrong(marks, region) >= max(DENSE, 0.9):
            return f"{words} of {down.plural} and {across.plural}", region
    return None
