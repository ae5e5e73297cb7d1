"""`gram`: x → x xᵀ."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod, sqrt
from typing import Any, ClassVar, Literal

import numpy as np

from kernelmark.workloads import matrix
from kernelmark.workloads.case import Params
from kernelmark.workloads.draws import Draw, ExposingDraw
from kernelmark.workloads.heavy_edges import HEAVY_EDGES, heaviness, heavy_edges
from kernelmark.workloads.parameters import parameter
from kernelmark.workloads.precision import Floats, error_limit
from kernelmark.workloads.projection import Projection
from kernelmark.workloads.reference import LARGEST_WHOLE, Matrices, Reference
from kernelmark.workloads.tensor import Tensor, normal, zeros

LARGE_VALUES = ExposingDraw("values beyond float16", extreme=True, beyond_float16=True)
_DIAGONAL_SHARE = 1 / 4  # of a row's norm, in a projected output


@dataclass(frozen=True, kw_only=True)
class Gram(matrix.MatrixCase):
    """x → x xᵀ"""

    workload = "gram"
    suites: ClassVar[dict[str, list[Params]]] = {
        "quick": [{"rows": 256, "cols": 256}, {"rows": 256, "cols": 1024}],
        "conformance": [*matrix.CONFORMANCE, {"rows": 40, "cols": 24, "values": "zeros"}],
        "muon": matrix.MUON,
    }

    values: Literal["normal", "zeros"] = parameter("normal", "the input's distribution")

    def impossible(self) -> str | None:
        if self.dtype == "float16" and self.cols > 60_000:
            return f"with cols={self.cols} the diagonal overflows float16; use bfloat16"
        return None

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (*self.lead, self.rows, self.rows)

    def exposing_draws(self) -> Sequence[ExposingDraw]:
        if self.dtype != "float16":
            return [HEAVY_EDGES, LARGE_VALUES]
        return [HEAVY_EDGES]

    def _scale(self, draw: Draw) -> float:
        if draw == HEAVY_EDGES:
            return 0.5  # so few terms make the diagonal vary, and it must still fit float16
        if draw == LARGE_VALUES:
            return 2.0**17
        return 0.0 if self.values == "zeros" else 1.0

    def inputs(self, draw: Draw) -> tuple[Tensor, ...]:
        fill, scale = heavy_edges if draw == HEAVY_EDGES else normal, self._scale(draw)
        if not scale:
            return (self.tensor("x", self.input_shape, draw, zeros),)
        in_place = [] if scale == 1 else [lambda matrix, *index: np.multiply(matrix, scale, out=matrix)]
        return (self.tensor("x", self.input_shape, draw, fill, *in_place),)

    def oracle(self, inputs: Sequence[Tensor]) -> list[Reference]:
        (tensor,) = inputs
        whole = self.flops() <= 4e9 and prod(self.output_shape) <= LARGEST_WHOLE
        # The diagonal is far larger than the other entries, and would hide their errors: bring it to their size.
        # A projection sees only whole rows, so there it keeps a share of each row, or they would hide its errors.
        typical_entry = sqrt(self.cols * (heaviness(self.cols) if tensor.draw == HEAVY_EDGES else 1))
        weight = 1 if whole else max(1, _DIAGONAL_SHARE * sqrt(self.rows))
        shrink = min(1, weight * typical_entry / self.cols)

        output = Matrices(shape=self.output_shape, axes=self.axes, seed=tensor.seed, diagonal=shrink)

        def expect(*index: int) -> Floats:
            x = tensor.matrix(*index).astype(np.float64)
            return output.with_scaled_diagonal(x @ x.T)

        def project(right: Floats, left: Floats, *index: int) -> tuple[Floats, Floats]:
            """The product is symmetric, so both sets of directions go through it together."""
            x, directions = tensor.matrix(*index), np.hstack([right, left])
            product = Projection(Projection(directions, transposed=True).of(x)).of(x)
            diagonal = np.einsum("ij,ij->i", x, x, dtype=np.float64)
            product -= (1 - shrink) * diagonal[:, None] * directions
            return product[:, : right.shape[1]], product[:, right.shape[1] :]

        # A 16-bit product is rounded once, without bias. A float32 one may be declared as tf32, which truncates.
        share = 2 / 3 if self.dtype == "float32" else 1 / 3
        fields: dict[str, Any] = {
            "bias_limit": lambda limit: share * limit,
            "typical_norm": self._scale(tensor.draw) ** 2 * typical_entry * sqrt(self.rows),
        }
        if whole:
            return output.whole(expect, **fields)
        return output.projected(project, **fields)

    def limit(self, precision: str) -> float:
        # A kernel that declares a coarser precision rounds the inputs as well as the output.
        return error_limit(precision, roundings=1 if precision == self.dtype else 1.5, terms=self.cols)

    def flops(self) -> int:
        """One triangle, since the product is symmetric."""
        return prod(self.input_shape) * (self.rows + 1)

    def bytes(self) -> int:
        return (prod(self.input_shape) + prod(self.output_shape)) * self.item_size
