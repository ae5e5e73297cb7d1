"""One draw's answer: each output's truth and limit, and whether a check against them would prove anything."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.errors import Unjudgeable, Unsupported
from kernelmark.measure.deviation import percent
from kernelmark.operations import limits
from kernelmark.operations.evaluation import Evaluator
from kernelmark.operations.variations import jittered
from kernelmark.workloads.precision import ROUNDOFF, is_float, rounded, typical_size
from kernelmark.workloads.reference import Reference
from kernelmark.workloads.tensor import Tensor

_ERRATIC = 10  # the further room that is given to errors which are mere noise
_FLOAT64_NOISE = 1e-10


@dataclass(frozen=True)
class Label:
    """What an output is called and what it must be, which is the same on every draw."""

    name: str
    dtype: str
    axes: tuple[str, ...]


@dataclass(frozen=True)
class Expectation:
    """Of one output on one draw."""

    reference: Reference
    limit: float  # at the case's own precision; for integers, the share of them that rounding leaves in doubt
    loosest: float = limits.LOOSEST
    is_zero: bool = False  # whether its terms cancel, like the gradient of a bias that a normalisation removes again

    @property
    def is_sharp(self) -> bool:
        """Whether it can tell right from wrong."""
        return self.limit <= self.loosest and bool(np.isfinite(self.reference.expected).any())

    def differs_from(self, other: "Expectation") -> bool:
        """Whether the right answer on the other draw would fail on this one."""
        ours, theirs = self.reference.expected, other.reference.expected
        if ours.shape != theirs.shape or ours.dtype.kind != "f":
            return not np.array_equal(ours, theirs)
        return ours.size > 0 and limits.deviation(theirs, ours).problem(self.limit) is not None


def _size(values: NDArray[Any]) -> float:
    return typical_size(values) if values.dtype.kind == "f" else 0.0


class Answer:
    def __init__(
        self, evaluator: Evaluator, labels: Sequence[Label], tensors: tuple[Tensor, ...], dtype: str, least: float
    ) -> None:
        """`dtype` is the case's, and `least` the limit that holds however exact the reference is."""
        self.tensors = tensors
        self._evaluator, self._dtype, self._least = evaluator, dtype, least
        self._values = [tensor.values for tensor in tensors]
        self._disturbed = cache(self._with_jittered_inputs)

        truths = [output.values for output in evaluator.in_float64(self._values)]
        if dtype == "float64":  # the reference is its own truth, and so shows no error
            honest = self._disturbed(2 * ROUNDOFF["float64"])
        else:
            honest = [output.values for output in evaluator.as_it_is(tensors)]
        if not len(truths) == len(honest) == len(labels):
            raise Unjudgeable("error", "the reference returns more arrays on some calls than on others")
        self.expectations = [
            self._expect(place, label, rounded(honest[place], label.dtype), truths[place])
            for place, label in enumerate(labels)
        ]
        self._allow_noise_where_zero(honest)

    def _allow_noise_where_zero(self, honest: Sequence[NDArray[Any]]) -> None:
        """An output whose terms cancel to zero has no size of its own, so it is judged on the scale of the others."""
        if len(self.expectations) == 1:
            return
        sizes = [_size(expectation.reference.expected) for expectation in self.expectations]
        scale = max((size for size, one in zip(sizes, self.expectations, strict=True) if one.is_sharp), default=0.0)
        for place, expectation in enumerate(self.expectations):
            reference = expectation.reference
            has_floats = reference.expected.dtype.kind == "f" and not reference.derived and expectation.limit < np.inf
            # A small value that the reference gets right is no noise.
            is_zero = not sizes[place] or (not expectation.is_sharp and sizes[place] < _FLOAT64_NOISE * scale)
            if scale and has_floats and is_zero:
                own_limit = _ERRATIC * limits.MARGIN * _size(honest[place] - reference.expected) / scale
                row_norm = 2 * scale * sqrt(reference.shape[-1] if reference.shape else 1)
                reference = replace(reference, typical_norm=row_norm, limit=partial(max, own_limit))
                self.expectations[place] = replace(expectation, reference=reference, is_zero=True)

    def _with_jittered_inputs(self, roundoff: float) -> list[NDArray[Any]]:
        return [output.values for output in self._evaluator.in_float64(jittered(self._values, roundoff))]

    def _expect(self, place: int, label: Label, honest: NDArray[Any], truth: NDArray[Any]) -> Expectation:
        axes = label.axes if len(label.axes) == truth.ndim else ()
        reference = Reference(
            shape=truth.shape, values=truth, name=label.name, output=place, dtype=label.dtype, axes=axes
        )
        if is_float(label.dtype):
            return self._expect_floats(reference, honest)
        if self._evaluator.operation.ties:
            return self._expect_scores(reference, honest)
        return _expect_integers(reference, honest)

    def _expect_floats(self, reference: Reference, honest: NDArray[Any]) -> Expectation:
        assert reference.dtype
        least = max(self._least, limits.least_limit(reference.dtype, terms=1))
        limit = limits.calibrated(honest, reference.expected, least)
        loosest = max(limits.LOOSEST, 1.5 * least)  # one rounding to FP8 is nearly a tenth by itself
        given = cache(partial(self._limit_given, reference, limit, loosest))
        return Expectation(replace(reference, limit=given), limit, loosest)

    def _limit_given(self, reference: Reference, limit: float, loosest: float, kernel_limit: float) -> float:
        """`kernel_limit` is a few roundings of the kernel's declared precision, which the operation may amplify."""
        if limit > loosest:  # errors this large are erratic, and another draw judges this output
            return _ERRATIC * limit
        if kernel_limit <= self._least:
            return limit
        disturbed = self._disturbed(kernel_limit / limits.ROUNDINGS)[reference.output]
        amplified = max(limit, limits.calibrated(disturbed, reference.expected, kernel_limit))
        if amplified > loosest and self.tensors[0].draw == 0:
            raise Unsupported(
                f"at the precision that the kernel declares, {reference.name} could be {percent(amplified)} off and "
                "still be right, so a check would prove nothing"
            )
        return amplified

    def _expect_scores(self, reference: Reference, honest: NDArray[Any]) -> Expectation:
        """Any integers are right that the user's `ties` function scores as it does the true ones."""
        try:
            true_scores = self._evaluator.scores(reference.expected, self._values)
        except Exception as error:
            raise Unjudgeable("error", "`ties` fails on the reference's own output; mend it") from error

        def observe(output: NDArray[Any]) -> NDArray[Any]:
            try:
                return self._evaluator.scores(output, self._values)
            except Exception:  # such as an index that is out of range
                return np.full(true_scores.shape, np.nan)

        limit = limits.calibrated(observe(honest), true_scores, self._least)
        axes = reference.axes if true_scores.shape == reference.shape else ()
        scored = replace(
            reference, values=true_scores, observe=observe, axes=axes, derived=True, limit=partial(max, limit)
        )
        return Expectation(scored, limit)


def _expect_integers(reference: Reference, honest: NDArray[Any]) -> Expectation:
    """They must be exact. Where rounding makes the reference differ from the truth, either answer is right."""
    truth = reference.expected
    if honest.shape != truth.shape:
        return Expectation(reference, np.inf)
    in_doubt = float(np.mean(honest != truth)) if truth.size else 0.0
    return Expectation(replace(reference, observe=lambda output: np.where(output == honest, truth, output)), in_doubt)
