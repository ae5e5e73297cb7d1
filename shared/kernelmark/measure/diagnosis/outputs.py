"""From a call's outputs to their diagnosis."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kernelmark.measure.deviation import percent
from kernelmark.measure.diagnosis import shapes
from kernelmark.measure.diagnosis.axes import Mask, counted, listed
from kernelmark.measure.diagnosis.error_map import error_map
from kernelmark.measure.diagnosis.evidence import STANDS_OUT, Evidence, Marks, examine, marks_in_output
from kernelmark.measure.diagnosis.model import Diagnosis, ErrorMap
from kernelmark.measure.diagnosis.regions import Box, dense_boxes, enclosing
from kernelmark.measure.diagnosis.values import Region, not_finite, number, value_patterns
from kernelmark.measure.parity import Output, judge_one
from kernelmark.workloads.reference import Index, Reference

_WORST = "The worst"


@dataclass(frozen=True, kw_only=True)
class Context:
    """What is known of the case. The sizes and the shapes serve only to put a pattern into words."""

    dtype: str
    limit: float
    sizes: Mapping[str, int] = field(default_factory=dict)
    input_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Location:
    words: str
    inside: Mask
    around: Box
    boxes: Sequence[Box] = ()  # if they describe it


def failing(outputs: Sequence[Output], references: Sequence[Reference], context: Context) -> list[Reference]:
    present = [reference for reference in references if reference.output < len(outputs)]
    return [r for r in present if judge_one(outputs[r.output], r, context.dtype, context.limit).problem]


def views_of(outputs: Sequence[Output], references: Sequence[Reference], context: Context) -> list[Evidence]:
    """Each view of the first output that is wrong. There are none if it has the wrong shape or dtype."""
    first = next(iter(failing(outputs, references, context)), None)
    if first is None:
        return []
    output = outputs[first.output]
    if output.values.shape != first.shape or output.dtype != (first.dtype or context.dtype):
        return []
    same = [r for r in references if (r.output, r.name) == (first.output, first.name)]
    with np.errstate(all="ignore"):
        return [examine(output.values, r, r.limit_given(context.limit)) for r in same if r.expected.size]


def diagnose(outputs: Sequence[Output], references: Sequence[Reference], context: Context) -> Diagnosis:
    """Of the first output that is wrong. It is empty where no value is."""
    views = views_of(outputs, references, context)
    if not views:
        return Diagnosis()
    with np.errstate(all="ignore"):
        lines, drawn = _beyond_the_view(views) or _in_view(views, context)
    return Diagnosis(lines=[*lines, *_other_outputs(outputs, references, context)], map=drawn)


def in_brief(outputs: Sequence[Output], references: Sequence[Reference], context: Context) -> list[str]:
    """Only where the first wrong output is wrong, and in what pattern."""
    views = views_of(outputs, references, context)
    if not views:
        return []
    with np.errstate(all="ignore"):
        lines, _ = _beyond_the_view(views) or _in_view(views, context)
    return [line for line in lines if not line.startswith(_WORST)]


def _other_outputs(outputs: Sequence[Output], references: Sequence[Reference], context: Context) -> Iterator[str]:
    wrong = {reference.output: reference.name for reference in reversed(failing(outputs, references, context))}
    right = {r.output: r.name for r in references if r.output < len(outputs) and r.output not in wrong}
    if others := [name for _, name in sorted(wrong.items())][1:]:
        yield f"Also wrong: {listed(others)}."
    if right:
        yield f"Right: {listed(list(right.values()))}."


def _beyond_the_view(views: Sequence[Evidence]) -> tuple[list[str], ErrorMap | None] | None:
    """A NaN needs no oracle, so it can be placed exactly even where the oracle samples or projects."""
    view = views[0]
    partial = view.projected or view.reference.locate
    if not partial or view.reference.rewritten is not None or not np.isfinite(view.expected).all():
        return None
    bad = ~np.isfinite(view.output)
    if not bad.any():
        return None
    marks, name = marks_in_output(views, bad), view.reference.name
    location = _locate(marks)
    lines = [
        f"In {name}, {_how_many(bad, 'value')} not finite: {location.words}.",
        *shapes.box_patterns(location.boxes),
        *filter(None, [not_finite(view.output[bad])]),
    ]
    if view.wrong.any():
        lines.append(_worst(view, views))
    return lines, error_map(name, marks, location.around)


def _in_view(views: Sequence[Evidence], context: Context) -> tuple[list[str], ErrorMap | None]:
    name = views[0].reference.name
    located = [(view, _locate_in(view)) for view in views]
    marked = [(view, location) for view, location in located if view.wrong.any()]
    # Of two projections, the one that narrows the fault down the most shows its values best.
    view, location = min(marked or located, key=lambda pair: pair[1].inside.mean())

    lines = [_where(*pair) for pair in marked] or [f"In {name}, no value is far off: only an average shows the fault."]
    boxes = [box for _, one in marked for box in one.boxes]
    lines += shapes.box_patterns(boxes)

    inside = np.broadcast_to(location.inside, view.observed.shape)
    region = Region(view, inside, location.around, view.reference.dtype or context.dtype, context.sizes)
    if view.observed.size > 1:
        lines += value_patterns(region)
    was_computed = np.isfinite(region.observed).all() and region.observed.any()
    if was_computed:
        lines += shapes.overflow_patterns(boxes, context.input_shapes)
    lines.append(_worst(view, views))
    return lines, error_map(name, view, location.around) if marked else None


def _locate(marks: Marks) -> Location:
    around = enclosing(marks, marks.wrong)
    if shape := shapes.other_shape(marks):
        return Location(*shape, around)
    boxes = dense_boxes(marks)
    if not around.narrowed and len(boxes) <= 1:
        return Location("throughout", around.inside, around)
    if not boxes:
        return Location(f"some of those in {around}", around.inside, around)
    inside = np.logical_or.reduce([box.inside for box in boxes])
    words = str(boxes[0]) if len(boxes) == 1 else " and ".join(f"({box})" for box in boxes)
    return Location(words, inside, around, boxes)


def _locate_in(view: Evidence) -> Location:
    """A region is named only if the output would pass without it."""
    if view.wrong.any():
        location = _locate(view)
        if view.passes_but_for(location.inside):
            return location
    everything = np.ones_like(view.wrong)
    around = enclosing(view, everything)
    narrowed = view.wrong.any() and enclosing(view, view.wrong).narrowed
    words = f"{location.words}. Smaller errors elsewhere fail the check too" if narrowed else "throughout"
    return Location(words, everything, around)


def _how_many(wrong: Mask, noun: str) -> str:
    count = int(np.count_nonzero(wrong))
    if count == wrong.size:
        return f"the {noun} is" if count == 1 else f"all {counted(count, noun)} are"
    return f"{count:,} of {counted(wrong.size, noun)} {'is' if count == 1 else 'are'}"


def _where(view: Evidence, location: Location) -> str:
    name = view.reference.name
    if view.projected:
        subject = _how_many(view.wrong, "line").replace("lines", view.axes[-1].plural)
        return f"In {name}, which is checked by projection, {subject} wrong: {location.words}."
    subject = _how_many(view.wrong, "sampled value" if view.reference.locate else "value")
    has_a_size = view.limit and np.isfinite(view.errors[view.wrong]).any()
    off = f"off by over {percent(STANDS_OUT * view.limit)}" if has_a_size else "wrong"
    return f"In {name}, {subject} {off}" + ("." if view.wrong.all() else f": {location.words}.")


def _worst(view: Evidence, views: Sequence[Evidence]) -> str:
    index: Index = tuple(map(int, np.unravel_index(view.errors.argmax(), view.errors.shape)))
    if view.projected:
        return _worst_in_projection(view, views, index)
    observed, expected, scales = view.observed[index], view.expected[index], view.scales()
    verb = "is"
    if scales is None or not scales[index]:
        verb = "is scored as"
    elif view.reference.derived:
        observed, expected = observed / scales[index], expected / scales[index]
    subject = f"{_WORST}, at {place}," if (place := view.named(index)) else "It"
    return f"{subject} {verb} {_beside(observed, expected)}."


def _worst_in_projection(view: Evidence, views: Sequence[Evidence], index: Index) -> str:
    """The oracle can afford the one worst row or column in full."""
    line = f"{_WORST} {view.axes[-1].singular} is at {view.named(index)}"
    if not view.reference.unproject:
        return f"{line}, with a relative error of {percent(float(view.errors[index]))}."
    observed, expected = view.reference.unproject(view.output, index[:-1])
    worst = int(np.nan_to_num(np.abs(observed - expected), nan=np.inf).argmax())
    across = next((other.axes[-1].singular for other in views if other is not view), "column")
    return f"{line}. There, {across} {worst} is {_beside(observed[worst], expected[worst])}."


def _beside(observed: float, expected: float) -> str:
    return f"{number(observed)}, where {number(expected)} was expected"
