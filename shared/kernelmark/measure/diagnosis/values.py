"""Patterns in what the wrong values are: NaN, zeros, a constant factor, a transpose, or another place's answer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import inf, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.measure.diagnosis.axes import Mask, listed
from kernelmark.measure.diagnosis.evidence import Evidence
from kernelmark.measure.diagnosis.regions import Box
from kernelmark.workloads.precision import ROUNDOFF, Floats, rounded

_FEWEST = 4  # distinct values, before a fitted number means anything
_FEWEST_FOR_ROUNDING = 256
_SLICES_TRACED = 6


def number(value: Any) -> str:
    return f"{value:.6g}".replace("nan", "NaN") if isinstance(value, float | np.floating) else str(value)


def _rms(values: Floats) -> float:
    return float(np.linalg.norm(values)) / sqrt(max(values.size, 1))


@dataclass(frozen=True, eq=False)
class Region:
    """The part of a view that is wrong."""

    view: Evidence
    inside: Mask  # of the view's own shape
    box: Box  # around it
    dtype: str
    sizes: Mapping[str, int]  # the case's

    def of(self, values: NDArray[Any]) -> Floats:
        return np.broadcast_to(values, self.inside.shape)[self.inside].astype(np.float64)

    @cached_property
    def observed(self) -> Floats:
        return self.of(self.view.observed)

    @cached_property
    def expected(self) -> Floats:
        return self.of(self.view.expected)

    @cached_property
    def varied(self) -> bool:
        return len(np.unique(self.expected[:100_000])) >= _FEWEST

    def explained_by(self, guess: Floats, gain: float = 1) -> bool:
        """Whether a guess at the values leaves only rounding, times any `gain`, and far less than the truth leaves."""
        sizes = self.of(self.view.sizes)
        left, before = _rms((self.observed - guess) / sizes), _rms((self.observed - self.expected) / sizes)
        return left <= self.view.limit * max(gain, 1) and left < before / 2


def not_finite(values: NDArray[Any]) -> str | None:
    """`values` are the wrong ones."""
    kinds = {"NaN": np.isnan(values), "+inf": np.isposinf(values), "-inf": np.isneginf(values)}
    counts = {kind: int(np.count_nonzero(found)) for kind, found in kinds.items() if found.any()}
    if not counts:
        return None
    if [*counts.values()] == [values.size]:
        return f"{'It is' if values.size == 1 else 'They are all'} {next(iter(counts))}."
    return f"Among them are {listed([f'{count:,} {kind}' for kind, count in counts.items()])}."


def value_patterns(region: Region) -> Iterator[str]:
    """The simplest account of the values, if there is one."""
    view = region.view
    if region.expected.size > 1 and not region.expected.any():
        yield "The right answer there is exactly 0."
    if special := not_finite(region.of(view.observed)[region.of(view.wrong) > 0]):
        yield special
        return
    if not np.isfinite(region.expected).all():
        return
    finders: list[Callable[[Region], str | None]] = [
        _constant,
        _truncated,
        _factor,
        _offset,
        _transposed,
        _from_elsewhere,
        _reordered,
        _factor_by_slice,
        _equal_rows,
        _coarse,
        _trend,
    ]
    if found := next(filter(None, (find(region) for find in finders)), None):
        yield found


def _constant(region: Region) -> str | None:
    values = region.observed
    if values.size < 2 or (values != values[0]).any():
        return None
    if values[0] == 0:
        return "They are all exactly 0."
    return None if region.view.reference.derived else f"They are all {number(values[0])}."


def _truncated(region: Region) -> str | None:
    """Rounding to the nearest errs both ways, by at most half of a last place."""
    if region.dtype not in ("float16", "bfloat16") or region.view.projected:
        return None
    normal = np.abs(region.expected) > region.of(region.view.sizes) / 100
    if np.count_nonzero(normal) < _FEWEST_FOR_ROUNDING:
        return None
    loss = 1 - region.observed[normal] / region.expected[normal]
    unit = ROUNDOFF[region.dtype]
    within_last_place = (loss > -unit / 50) & (loss < 2 * unit)
    if within_last_place.mean() < 0.99 or np.mean((loss > unit / 50) & (loss < unit / 4)) < 0.05:
        return None
    return f"Each value errs toward zero, by less than one last place of {region.dtype}: it is cut, and not rounded."


def _factor(region: Region) -> str | None:
    observed, expected = region.observed, region.expected
    if not region.varied:
        return None
    weights = expected / np.square(region.of(region.view.sizes))
    factor = float(observed @ weights / (expected @ weights))
    residual = observed - factor * expected
    is_proportional = _rms(residual) < _rms(observed) / 10
    if not (is_proportional and region.explained_by(factor * expected, abs(factor))):
        return None
    doubt = 4 * float(np.linalg.norm(residual * weights) / (expected @ weights))
    doubt += abs(factor) * ROUNDOFF.get(region.dtype, 0) / 8  # roundings need not be independent
    digits = int(np.clip(np.ceil(np.log10(abs(factor) / max(doubt, 1e-12))), 2, 6))
    known = _known_factors(factor, doubt, region.sizes)
    return f"They are the right values times a constant factor, {factor:.{digits}g}{known}."


def _known_factors(factor: float, doubt: float, sizes: Mapping[str, int]) -> str:
    """The factor in terms of the case's sizes, where it is known closely enough to tell them apart."""
    if doubt > abs(factor - 1) / 10 or abs(factor) in (0, inf):
        return ""
    candidates: dict[str, float] = {}
    for name, size in sizes.items():
        if size < _FEWEST:
            continue
        ratios = {name: size, f"√{name}": sqrt(size), f"{name}/({name} − 1)": size / (size - 1)}
        padded = {size + -size % tile for tile in (16, 32, 64, 128)} - {size}
        candidates |= ratios | {f"1/{name}": 1 / size, f"1/√{name}": size**-0.5, f"({name} − 1)/{name}": 1 - 1 / size}
        candidates |= {f"{name}/{whole}": size / whole for whole in padded}
    matches = [words for words, value in candidates.items() if abs(value - factor) <= doubt]
    return f", which matches {' and '.join(matches)}" if 0 < len(matches) <= 2 else ""


def _offset(region: Region) -> str | None:
    if not region.varied or region.view.reference.derived:
        return None
    difference = region.observed - region.expected
    offset = float(difference.mean())
    if difference.std() > abs(offset) / 4 or not region.explained_by(region.expected + offset):
        return None
    return f"They are the right values {'plus' if offset > 0 else 'minus'} a constant, {abs(offset):.4g}."


def _transposed(region: Region) -> str | None:
    view = region.view
    if view.projected or view.reference.locate or not region.varied:
        return None
    shape = view.expected.shape
    for a, b in combinations([axis for axis, size in enumerate(shape) if size > 1], 2):
        swapped = view.expected.swapaxes(a, b).reshape(shape)
        read_back = view.expected.reshape(view.expected.swapaxes(a, b).shape).swapaxes(a, b)
        if any(region.explained_by(region.of(guess)) for guess in (swapped, read_back)):
            swapped_axes = f"{view.axes[a].plural} and {view.axes[b].plural}"
            return f"They are the right values transposed: {swapped_axes} are swapped."
    return None


def _from_elsewhere(region: Region) -> str | None:
    """Slices that hold the answer of other slices, alone or added to their own."""
    for position in range(len(region.view.axes)):
        for added in (False, True):
            if pairs := _sources(region, position, added):
                axis = region.view.axes[position]
                own = "its own answer plus that" if added else "the answer"
                (first, source), *others = pairs
                more = "".join(f", {index} that of {other}" for index, other in others)
                untraced = len(region.box.spans[position].indices) > len(pairs)
                scope = f"In the first {len(pairs)} wrong {axis.plural}, values" if untraced else "Values"
                return f"{scope} are misplaced: {axis.at(first)} holds {own} of {axis.at(source)}{more}."
    return None


def _sources(region: Region, position: int, added: bool) -> list[tuple[int, int]]:
    """For the first wrong slices along an axis, each one's index and its source's. None if any has no source."""
    view, axis = region.view, region.view.axes[position]
    inside, observed, expected, sizes = (
        np.moveaxis(values, position, 0) for values in (region.inside, view.observed, view.expected, view.sizes)
    )
    places = np.moveaxis(np.broadcast_to(axis.indices, region.inside.shape), position, 0)
    wrong = np.flatnonzero(np.moveaxis(view.wrong, position, 0).reshape(len(inside), -1).any(axis=1))
    pairs = []
    for index in wrong[:_SLICES_TRACED]:
        where = tuple(found[:64] for found in np.nonzero(inside[index])) if inside.ndim > 1 else ()
        own, scale = expected[index][where].astype(np.float64), sizes[index][where]
        target = observed[index][where] - (own if added else 0)
        if len(np.unique(target)) < _FEWEST:
            return []
        distances = np.sqrt(np.square((expected[:, *where] - target) / scale).mean(axis=1))
        source = int(distances.argmin())
        if source == index or distances[source] > min(2 * view.limit, _rms(target / scale) / 10):
            return []
        if distances[source] > _rms((observed[index][where] - own) / scale) / 10:
            return []
        pairs.append((int(places[index][where][0]), int(places[source][where][0])))
    return pairs


def _reordered(region: Region) -> str | None:
    view = region.view
    if view.projected or not region.varied:
        return None
    # Many values from one distribution are close when sorted, so each must be as close as rounding leaves it.
    gaps = np.abs(np.sort(view.observed).astype(np.float64) - np.sort(view.expected)) / np.sort(view.sizes)[..., -1:]
    if gaps.max() > view.limit or region.of(view.errors).mean() < 20 * view.limit:
        return None
    return f"They are the right values, in another order along the {view.axes[-1].plural}."


def _factor_by_slice(region: Region) -> str | None:
    """One factor for each index of an axis, or else for each row, as a wrong normalisation gives."""
    view, rank = region.view, region.inside.ndim
    observed, expected = (np.where(region.inside, values, 0.0) for values in (view.observed, view.expected))
    groups = {
        axis.singular: tuple(set(range(rank)) - {place}) for place, axis in enumerate(view.axes) if not axis.sampled
    }
    if rank > 2:
        groups[f"{view.axes[rank - 2].singular} of each matrix"] = (rank - 1,)
    for name, others in groups.items():
        squares = np.square(expected).sum(axis=others, keepdims=True)
        counts = region.inside.sum(axis=others, keepdims=True)
        used = squares > 0
        if used.sum() < 2 or counts[used].min() < 2 * _FEWEST:
            continue
        factors = (observed * expected).sum(axis=others, keepdims=True) / np.where(used, squares, 1)
        guess = region.of(factors * expected)
        if _rms(region.observed - guess) < _rms(guess) / 10 and region.explained_by(guess, np.abs(factors).max()):
            low, high = factors[used].min(), factors[used].max()
            if (np.minimum(np.abs(factors[used]), np.abs(factors[used] - 1)) <= view.limit).all():
                return f"Each {name} is either right or 0."
            return f"Each {name} is right but for a factor of its own, from {low:.4g} to {high:.4g}."
    return None


def _equal_rows(region: Region) -> str | None:
    view = region.view
    if view.projected or len(view.axes) < 2 or not region.box.spans[-1].whole or view.axes[-1].size < _FEWEST:
        return None
    rows = region.inside.all(axis=-1, keepdims=True)
    if rows.sum(axis=-2).max() < 2:
        return None
    first = np.take_along_axis(view.observed, rows.argmax(axis=-2, keepdims=True), axis=-2)
    if not region.explained_by(region.of(first)):
        return None
    return f"The wrong {view.axes[-2].plural} of each matrix all hold the same values."


def _coarse(region: Region) -> str | None:
    """A float32 output whose values all fit a narrower type, when the right ones don't."""
    output = region.view.output
    if region.dtype != "float32" or output.size < _FEWEST_FOR_ROUNDING or region.box.narrowed:
        return None
    for narrow in ("bfloat16", "float16"):
        near = _rms(region.of(region.view.errors)) < 8 * ROUNDOFF[narrow]
        if near and np.array_equal(rounded(output, narrow), output):
            return f"Every value fits {narrow} exactly, so the output has passed through that type."
    return None


def _trend(region: Region) -> str | None:
    """An error that fades or grows along an axis, as one that a recurrence carries does."""
    errors = region.view.errors
    for position, span in enumerate(region.box.spans):
        if span.axis.sampled or len(span.indices) < 4 * _FEWEST:
            continue
        others = tuple(axis for axis in range(errors.ndim) if axis != position)
        profile = np.square(errors).sum(axis=others)[span.indices]
        quarters = np.sqrt([part.mean() for part in np.array_split(profile, 4)])
        steps = quarters[1:] / quarters[:-1]
        for verb, ratios in (("grows", steps), ("fades", 1 / steps)):
            if ratios.min() > 1.3 and ratios.prod() > 4:
                return f"The error {verb} steadily from {span.axis.at(span.indices[0])} to {span.indices[-1]}."
    return None
