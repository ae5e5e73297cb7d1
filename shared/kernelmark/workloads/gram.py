"""`gram`: x → x xᵀ."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod, sqrt
from typing import ClassVar, Literal

import numpy as np

from kernelmark.workloads import matrix
from kernelmark.workloads.case import Params
from kernelmark.workloads.parameters import parameter
from kernelmark.workloads.precision import Floats, error_limit
from kernelmark.workloads.reference import Reference, by_matrix, probes
from kernelmark.workloads.tensor import Tensor, normal, zeros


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

    def inputs(self, draw: int) -> tuple[Tensor, ...]:
        return (self.tensor("x", self.input_shape, draw, normal if self.values == "normal" else zeros),)

    def oracle(self, inputs: Sequence[Tensor]) -> list[Reference]:
        (tensor,) = inputs
        whole = self.flops() <= 4e9 and prod(self.output_shape) <= 2**22
        w = None if whole else probes(tensor.seed, self.rows)
        # The diagonal is √cols times the other entries, and would hide their errors: bring it to their size.
        excess = 1 - 1 / sqrt(self.cols)

        def view(product: Floats, diagonal: Floats) -> Floats:
            return product - excess * (np.diag(diagonal) if w is None else diagonal[:, None] * w)

        def expect(*index: int) -> Floats:
            x = tensor.matrix(*index).astype(np.float64)
            return view(x @ x.T if w is None else x @ (x.T @ w), np.einsum("ij,ij->i", x, x))

        def observe(output: Floats) -> Floats:
            def one(*index: int) -> Floats:
                y = output[index].astype(np.float64)
                return view(y if w is None else y @ w, np.diagonal(y))

            return by_matrix(one, self.lead)

        values = by_matrix(expect, self.lead)
        return [Reference(shape=self.output_shape, values=values, observe=observe, derived=True)]

    def limit(self, precision: str) -> float:
        return error_limit(precision, roundings=1.5, terms=self.cols)

    def flops(self) -> int:
        """One triangle, since the product is symmetric."""
        return prod(self.input_shape) * (self.rows + 1)

    def bytes(self) -> int:
        return (prod(self.input_shape) + prod(self.output_shape)) * self.item_size
