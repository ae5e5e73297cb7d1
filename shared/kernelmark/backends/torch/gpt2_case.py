"""`gpt2-step`: tokens → the loss and every gradient, in one training step of a randomly initialised GPT-2."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import sqrt
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from kernelmark.errors import Unsupported
from kernelmark.workloads.case import Case, Params
from kernelmark.workloads.draws import Draw, ExposingDraw
from kernelmark.workloads.parameters import parameter
from kernelmark.workloads.precision import Floats
from kernelmark.workloads.reference import Reference
from kernelmark.workloads.tensor import Tensor, normal

POSITIONS = 1024  # of GPT-2's position table, unless the sequence is longer
LEARNING_RATE = 1e-3

# Its loss and gradients follow from two updates. The first shows the learning rate, and the second the moments.
THIRD_STEP = ExposingDraw("third step of training", calls=3)
_UPDATE_AMPLIFICATION = 10  # Adam's step doesn't shrink with the gradient, so it magnifies the errors of tiny ones
_LOOSEST_LIMIT = 0.1


def _around(mean: float, deviation: float, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    return mean + deviation * normal(rng, shape)


@dataclass(frozen=True, kw_only=True)
class Gpt2Step(Case):
    """tokens → the loss and gradients of one GPT-2 training step, which also updates the weights"""

    workload = "gpt2-step"
    stateful = True
    suites: ClassVar[dict[str, list[Params]]] = {
        "quick": [{}],
        "sdpa": [{"batch": 4, "sequence": 512, "layers": 12, "heads": 12, "width": 768, "vocab": 50257}],
    }

    batch: int = parameter(2, "sequences", always=True)
    sequence: int = parameter(64, "tokens in each", least=2, always=True)
    layers: int = parameter(1, "transformer blocks", always=True)
    heads: int = parameter(2, "in each block", always=True)
    width: int = parameter(128, "of the residual stream", least=4, always=True)
    vocab: int = parameter(512, "distinct tokens", least=2, always=True)

    def impossible(self) -> str | None:
        return f"width={self.width} must be a multiple of heads={self.heads}" if self.width % self.heads else None

    @property
    def output_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def positions(self) -> int:
        return max(self.sequence, POSITIONS)

    @cached_property
    def weights(self) -> list[Tensor]:
        """The initial weights, named and ordered as in `transformers`. They follow the seed, not torch's version."""
        w = self.width
        block = {
            "ln_1": (w,),
            "attn.c_attn": (w, 3 * w),
            "attn.c_proj": (w, w),
            "ln_2": (w,),
            "mlp.c_fc": (w, 4 * w),
            "mlp.c_proj": (4 * w, w),
        }
        layers = {f"h.{i}.{name}": shape for i in range(self.layers) for name, shape in block.items()} | {"ln_f": (w,)}
        shapes: dict[str, tuple[int, ...]] = {"wte.weight": (self.vocab, w), "wpe.weight": (self.positions, w)}
        for name, shape in layers.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
        deviation = 0.02 * sqrt(768 / w)  # GPT-2's own at its width, and logits as large at any other
        gains = {f"{name}.weight" for name in layers if "ln_" in name}
        return [
            self.tensor(name, shape, 0, partial(_around, float(name in gains), deviation))
            for name, shape in shapes.items()
        ]

    @property
    def _weight_count(self) -> int:
        w = self.width
        return (self.vocab + self.positions + 2) * w + self.layers * (12 * w + 13) * w

    def exposing_draws(self) -> Sequence[ExposingDraw]:
        return [THIRD_STEP]

    def inputs(self, draw: Draw) -> tuple[Tensor, ...]:
        def tokens(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
            return rng.integers(self.vocab, size=shape)

        return (self.tensor("tokens", (self.batch, self.sequence), draw, tokens, dtype="int64"),)

    def oracle(self, inputs: Sequence[Tensor]) -> list[Reference]:
        from kernelmark.backends.torch.gpt2_oracle import loss_and_gradients

        (tokens,) = inputs
        updates = THIRD_STEP.calls - 1 if tokens.draw == THIRD_STEP else 0
        loss, gradients = loss_and_gradients(self, tokens.values, updates)

        def limit(ordinary: float) -> float:
            return min(_UPDATE_AMPLIFICATION * ordinary, _LOOSEST_LIMIT) if updates else ordinary

        found = [
            Reference(name=f"the gradient of {name}", output=output, shape=values.shape, values=values, limit=limit)
            for output, (name, values) in enumerate(gradients.items(), start=1)
        ]
        # A row shows the first one's error: the token table's gradient, which has passed through every layer.
        return [*found, Reference(name="the loss", shape=(), values=loss, limit=limit)]

    def limit(self, precision: str) -> float:
        if self.dtype != "float32":
            raise Unsupported("gpt2-step trains in float32 only")
        return {"float32": 1e-4, "bfloat16": 5e-2}.get(precision, 1e-2)

    def activations(self) -> int:
        """Roughly the values that one sequence keeps for its backward pass."""
        return self.sequence * (self.layers * (32 * self.width + 2 * self.heads * self.sequence) + 4 * self.vocab)

    def footprint(self) -> int:
        """The oracle's float64 weights, gradients, moments and one sequence's activations, and float32 copies."""
        return 52 * self._weight_count + 8 * self.activations() + 16 * self.token_count()

    def training_bytes(self) -> int:
        """What a kernel holds on the device: weights, gradients, Adam's two moments, and the activations."""
        return 4 * (4 * self._weight_count + self.batch * self.activations())

    def token_count(self) -> int:
        return self.batch * self.sequence

    def flops(self) -> int:
        """Products only, and visible pairs only. The backward pass costs twice the forward."""
        per_token = self.layers * self.width * (12 * self.width + self.sequence + 1) + self.vocab * self.width
        return 6 * self.token_count() * per_token

    def bytes(self) -> int:
        """Each weight and its two moments are read and written, and its gradient is written."""
        return 7 * 4 * self._weight_count
