"""Work out how to judge an operation that we have never seen, by running only its reference.

1. The truth is the reference in float64.
2. The limit is three times the reference's own error, and at least a few roundings (`limits.py`).
3. A kernel is judged on several draws: the user's own values, signed ones, large ones, and ones with large edges.
4. A draw is skipped where a check on it would prove nothing. With none left, the case is declined.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.errors import Unjudgeable, Unsupported
from kernelmark.measure.deviation import percent
from kernelmark.operations import limits, variations
from kernelmark.operations.answer import Answer
from kernelmark.operations.evaluation import Evaluator, find_signature, find_weights, floating_places
from kernelmark.operations.labels import label_outputs
from kernelmark.operations.operation import Operation, Seed
from kernelmark.workloads.draws import Draw, ExposingDraw, draw_number
from kernelmark.workloads.precision import is_float
from kernelmark.workloads.tensor import Tensor, whole

Values = Sequence[NDArray[Any]]
Recipe = Callable[[Seed], Values]

SIGNED = ExposingDraw("signed values")
LARGE = ExposingDraw("large values", extreme=True, beyond_float16=True)
HEAVY_EDGES = ExposingDraw("large values at the edges", extreme=True, beyond_float16=True)

_LEAST_ON_LARGE_VALUES = 1e-4  # one float32 rounding of a large exponent is this much of its exponential


class Study:
    def __init__(self, operation: Operation, dtype: str, seed: int, backward: bool) -> None:
        """Raises `Unsupported` or `Unjudgeable` where no kernel could be judged."""
        self.operation, self._dtype, self._seed = operation, dtype, seed
        first = self._arguments(0, operation.values((seed, 0)))
        self.terms = max((size for tensor in first for size in tensor.shape), default=1)

        forward = Evaluator(operation, find_signature(operation, first))
        self.forward_outputs = forward.as_it_is(first)
        self._require_repeatable(forward, first)
        self.evaluator = self._with_backward_pass(forward, first) if backward else forward
        self.labels = label_outputs(self.evaluator, first, self.forward_outputs, dtype)

        self._ordinary: Recipe = operation.values
        self._latest: dict[Draw, Answer] = {}
        self._kept = self._choose_draws()
        self._require_gradients()
        self._require_sharp_outputs()
        self._require_dependence()

    @property
    def exposing_draws(self) -> list[ExposingDraw]:
        return [draw for draw in self._kept if isinstance(draw, ExposingDraw)]

    @cached_property
    def constant_outputs(self) -> list[int]:
        """A single output is never one, or the case would have been declined."""
        if len(self.labels) == 1:
            return []
        answers = [*self._kept.values()] if len(self._kept) > 1 else [self._kept[0], self.answer(1)]
        by_output = zip(*([one.reference.expected for one in answer.expectations] for answer in answers), strict=True)
        return [place for place, own in enumerate(by_output) if all(np.array_equal(own[0], one) for one in own[1:])]

    def answer(self, draw: Draw) -> Answer:
        if draw in self._kept:
            return self._kept[draw]
        if draw not in self._latest:
            self._latest = {}  # free the last one first
            answer = self._try(draw, self._ordinary)
            if answer is None:  # such as a matrix that is no longer positive definite
                answer = self._answer(draw, lambda _: self._ordinary((self._seed, 0)))
            self._latest = {draw: answer}
        return self._latest[draw]

    # The inputs of each kind of draw

    def _arguments(self, draw: Draw, values: Values) -> tuple[Tensor, ...]:
        pairs = zip(self.operation.arguments, values, strict=True)
        return tuple(whole(argument.name, x, argument.dtype, draw) for argument, x in pairs)

    def _cotangents(self, draw: Draw, seed: Seed) -> tuple[Tensor, ...]:
        tensors = []
        for place in self.evaluator.cotangents:
            name = "cotangent" if len(self.evaluator.cotangents) == 1 else f"cotangent {place}"
            shape = self.forward_outputs[place].values.shape
            values = variations.generator(seed, name).standard_normal(shape, dtype=np.float32)
            tensors.append(whole(name, values, self.labels[place].dtype, draw))
        return tuple(tensors)

    def _signed_values(self, seed: Seed) -> Values:
        if self.operation.signed:
            return self.operation.values(seed)
        own = zip(self.operation.arguments, self.operation.values((self._seed, 0)), strict=True)
        return [variations.signed(x, variations.generator(seed, a.name)) if a.varied else x for a, x in own]

    def _changed_values(self, change: Callable[[NDArray[Any]], NDArray[Any]], places: Sequence[int]) -> Recipe:
        def recipe(seed: Seed) -> Values:
            values = self._signed_values(seed)
            return [change(x) if place in places else x for place, x in enumerate(values)]

        return recipe

    # Choosing among them

    def _answer(self, draw: Draw, recipe: Recipe) -> Answer:
        seed = (self._seed, draw_number(draw))
        with np.errstate(over="ignore"):  # large values may not fit in the dtype, and the draw is then skipped
            tensors = self._arguments(draw, recipe(seed)) + self._cotangents(draw, seed)
        least = limits.least_limit(self._dtype, self.terms)
        if draw in (LARGE, HEAVY_EDGES) and self._dtype != "float64":
            least = max(least, _LEAST_ON_LARGE_VALUES)
        return Answer(self.evaluator, self.labels, tensors, self._dtype, least)

    def _try(self, draw: Draw, recipe: Recipe) -> Answer | None:
        """A draw's answer, unless the reference can't take these values, or no output could be judged on them."""
        with suppress(Unjudgeable, Unsupported):
            answer = self._answer(draw, recipe)
            overflowed = any(expectation.limit == np.inf for expectation in answer.expectations)
            has_nan = any(np.isnan(expectation.reference.expected).any() for expectation in answer.expectations)
            if not overflowed and not has_nan and any(expectation.is_sharp for expectation in answer.expectations):
                return answer
        return None

    def _choose_draws(self) -> dict[Draw, Answer]:
        kept: dict[Draw, Answer] = {0: self._answer(0, self.operation.values)}
        varied = [place for place, argument in enumerate(self.operation.arguments) if argument.varied]
        if not varied:
            return kept

        if not self.operation.signed:
            own_is_sharp = any(expectation.is_sharp for expectation in kept[0].expectations)
            if own_is_sharp and (answer := self._try(SIGNED, self._signed_values)):
                kept[SIGNED] = answer
            elif not own_is_sharp and (answer := self._try(0, self._signed_values)):
                # The timed calls are checked too, so they need values on which a check means something.
                kept[0], self._ordinary = answer, self._signed_values

        for draw, change in ((LARGE, variations.enlarged), (HEAVY_EDGES, variations.with_heavy_edges)):
            # A product of two large inputs may be too much for the dtype, where one large input is not.
            for places in dict.fromkeys([tuple(varied), tuple(varied[:1])]):
                if answer := self._try(draw, self._changed_values(change, places)):
                    kept[draw] = answer
                    break
        return kept

    # The reasons to decline

    def _require_repeatable(self, forward: Evaluator, tensors: Sequence[Tensor]) -> None:
        least = limits.least_limit(self._dtype, self.terms)
        for first, second in zip(self.forward_outputs, forward.as_it_is(tensors), strict=False):
            if np.array_equal(first.values, second.values):
                continue
            comparable = is_float(first.dtype) and first.values.shape == second.values.shape
            # Atomic additions may round in another order each time.
            if not comparable or limits.deviation(first.values, second.values).overall > least:
                raise Unsupported(
                    "the reference is random: two calls on the same inputs differ; "
                    "switch its dropout off, or make the random values an input"
                )

    def _with_backward_pass(self, forward: Evaluator, tensors: Sequence[Tensor]) -> Evaluator:
        backend, cotangents = self.operation.backend, floating_places(self.forward_outputs)
        if backend.framework == "numpy":
            raise Unsupported("a NumPy reference has no gradients; write it in torch or JAX")
        weights = find_weights(self.operation, tensors)
        if not cotangents or not (forward.differentiated or weights):
            raise Unsupported("a backward pass needs a floating output, and a floating input or weight")
        return Evaluator(self.operation, forward.signature, cotangents, weights)

    def _require_gradients(self) -> None:
        """With autograd switched off, a kernel's gradients are all zero too, and would pass."""
        first = len(self.forward_outputs)
        gradients = [one.reference.expected for answer in self._kept.values() for one in answer.expectations[first:]]
        if gradients and not any(gradient.any() for gradient in gradients):
            raise Unsupported(
                "every gradient of the reference is zero, so a backward pass can't be judged; "
                "it must not detach its result, nor run under no_grad or inference_mode"
            )

    def _require_sharp_outputs(self) -> None:
        """Each output must be judged sharply on some draw. One that is truly zero may rely on the others."""
        by_output = list(zip(*(answer.expectations for answer in self._kept.values()), strict=True))
        unjudged = [own for own in by_output if not any(expectation.is_sharp for expectation in own)]
        if len(unjudged) < len(by_output):
            unjudged = [own for own in unjudged if not own[0].is_zero]
        if not unjudged:
            return
        best = min(unjudged[0], key=lambda expectation: expectation.limit)
        name = best.reference.name
        if best.limit == np.inf or not np.isfinite(best.reference.expected).any():
            raise Unsupported(f"in {self._dtype}, {name} of the reference is not finite; give it inputs on which it is")
        raise Unsupported(
            f"in {self._dtype} the reference itself is {percent(best.limit / limits.MARGIN)} off in {name}, so a "
            "check would prove nothing; have it compute in a wider type, or check in another dtype"
        )

    def _require_dependence(self) -> None:
        """A kernel that ignores its inputs must fail on some draw."""

        def tells_apart(one: Answer, other: Answer) -> bool:
            pairs = zip(one.expectations, other.expectations, strict=True)
            return any(ours.is_sharp and ours.differs_from(theirs) for ours, theirs in pairs)

        first, *others = self._kept.values()
        if not any(tells_apart(other, first) for other in others) and not tells_apart(self.answer(1), first):
            advice = "choose sizes or values on which it does"
            if not any(argument.varied for argument in self.operation.arguments):
                advice = "integers and masks are never varied, so pass a floating array, such as a table, as an input"
            raise Unsupported(
                f"the reference's answer barely depends on its inputs, so a constant would pass; {advice}"
            )
