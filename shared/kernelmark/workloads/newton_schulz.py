"""`newton-schulz`: Muon's orthogonalisation.

X = g / (‖g‖_F + 1e-7); then, `steps` times, with A = XXᵀ: X ← aX + (bA + cA²)X.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod, sqrt
from typing import Any, ClassVar, Literal

import numpy as np

from kernelmark.errors import Unsupported
from kernelmark.workloads import matrix
from kernelmark.workloads.case import Params
from kernelmark.workloads.draws import Draw, ExposingDraw
from kernelmark.workloads.parameters import parameter
from kernelmark.workloads.precision import Floats
from kernelmark.workloads.reference import PROBES, Matrices, Reference
from kernelmark.workloads.spectra import SINGULAR_VALUES, with_spectrum
from kernelmark.workloads.tensor import Fill, Tensor, normal, zeros

A, B, C = 3.4445, -4.7750, 2.0315
EPSILON = 1e-7

SPREAD = ExposingDraw("small, spread singular values")

# The plain bfloat16 iteration's own error after five steps, at n=512.
_BFLOAT16_ERROR = {"gaussian": 0.02, "harmonic": 0.03, "exponential": 0.13, "rank-8": 0.39, "zero": 0.0}
_NARROW_BFLOAT16_ERROR = 0.035  # on small or very oblong matrices
_BFLOAT16_BIAS = 0.013  # rounding the three coefficients to bfloat16, as JAX does, shrinks the answer by up to 1%


def _spread(i: Floats) -> Floats:
    """Evenly in their logarithm, over about two of the polynomial's swings."""
    return 12.0 ** (-i / len(i))


def gain(eigenvalues: Floats, steps: int) -> Floats:
    """The factor by which the iteration multiplies a singular value, given its square."""
    total = np.ones_like(eigenvalues)
    for _ in range(steps):
        r = eigenvalues * total**2
        total = total * (A + B * r + C * r**2)
    return total


def exactly(x: Floats, steps: int) -> Floats:
    """The iteration on a normalised x, as a function of the eigenvalues of its smaller Gram matrix."""
    if x.shape[0] > x.shape[1]:
        return exactly(x.T, steps).T
    eigenvalues, vectors = np.linalg.eigh(x @ x.T)
    return (vectors * gain(eigenvalues, steps)) @ (vectors.T @ x)


def projected(x: Floats, steps: int, w: Floats) -> Floats:
    """`exactly(x, steps) @ w`, which is gain(XXᵀ)·Xw, by block Lanczos with full reorthogonalisation."""
    block = start = x @ w
    basis, images = np.empty((len(x), 0)), np.empty((x.shape[1], 0))
    estimate = np.zeros_like(start)
    while basis.shape[1] + 5 * PROBES <= min(x.shape) // 2:
        for _ in range(5):
            for _ in range(2):  # twice is enough, even once the Krylov space is exhausted
                block = np.linalg.qr(block - basis @ (basis.T @ block)).Q
            image = (block.T @ x).T
            basis, images = np.hstack([basis, block]), np.hstack([images, image])
            block = x @ image
        eigenvalues, vectors = np.linalg.eigh(images.T @ images)
        weights = gain(eigenvalues, steps)[:, None] * (vectors.T @ (basis.T @ start))
        previous, estimate = estimate, basis @ (vectors @ weights)
        if np.linalg.norm(estimate - previous) <= 1e-8 * np.linalg.norm(estimate):
            return estimate
    return exactly(x, steps) @ w


@dataclass(frozen=True, kw_only=True)
class NewtonSchulz(matrix.MatrixCase):
    """g → Muon's approximate orthogonalisation of g"""

    workload = "newton-schulz"
    suites: ClassVar[dict[str, list[Params]]] = {
        "quick": [{"rows": 256, "cols": 256}, {"rows": 256, "cols": 1024}],
        "conformance": [
            *matrix.CONFORMANCE,
            *({"rows": 96, "cols": 96, "spectrum": name} for name in SINGULAR_VALUES),
            *({"rows": 64, "cols": 256, "spectrum": name} for name in [*SINGULAR_VALUES, "zero"]),
            *({"rows": 40, "cols": 160, "steps": steps} for steps in (1, 2, 6)),
        ],
        "muon": matrix.MUON,
    }

    steps: int = parameter(5, "of the iteration")
    spectrum: Literal["gaussian", "harmonic", "exponential", "rank-8", "zero"] = parameter(
        "gaussian", "the singular values: a Gaussian matrix's, 1/i, e^(−i/20), eight equal ones, or none"
    )

    def impossible(self) -> str | None:
        return "steps must be at most 20" if self.steps > 20 else None

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.input_shape

    def exposing_draws(self) -> Sequence[ExposingDraw]:
        return [] if self.spectrum == "zero" else [SPREAD]

    def _rescaled(self, g: Floats, *index: int) -> Floats:
        """Gradients are small, and each matrix has its own norm. All norms stay far above the formula's epsilon."""
        smallest = max(0.25 / sqrt(g.size), 2.0**-6 if self.dtype == "float16" else 0)
        return g * np.float32(smallest * 3 ** (sum(index) % 4))

    def inputs(self, draw: Draw) -> tuple[Tensor, ...]:
        if draw == SPREAD:
            return (self.tensor("g", self.input_shape, draw, partial(with_spectrum, _spread), self._rescaled),)
        simple: dict[str, Fill] = {"gaussian": normal, "zero": zeros}
        fill = simple.get(self.spectrum) or partial(with_spectrum, SINGULAR_VALUES[self.spectrum])
        return (self.tensor("g", self.input_shape, draw, fill),)

    def _limits(self, draw: Draw) -> dict[str, Any]:
        """Rounding moves equal singular values all the same way, so only spread ones can show a bias."""
        if draw != SPREAD:
            return {"bias_limit": lambda limit: limit}
        bias = (_BFLOAT16_BIAS + 0.4 / min(self.rows, self.cols)) * 1.2 ** max(0, self.steps - 5)
        return {"limit": lambda limit: 1.5 * limit, "bias_limit": lambda limit: min(limit, bias)}

    def oracle(self, inputs: Sequence[Tensor]) -> list[Reference]:
        (tensor,) = inputs

        def normalised(*index: int) -> Floats:
            x = tensor.matrix(*index).astype(np.float64)
            x /= np.linalg.norm(x) + EPSILON
            return x

        def project(right: Floats, left: Floats, *index: int) -> tuple[Floats, Floats]:
            x = normalised(*index)
            return projected(x, self.steps, right), projected(x.T, self.steps, left)

        output = Matrices(shape=self.output_shape, axes=self.axes, seed=tensor.seed)
        if min(self.rows, self.cols) > 512:
            return output.projected(project, **self._limits(tensor.draw))
        return output.whole(lambda *index: exactly(normalised(*index), self.steps), **self._limits(tensor.draw))

    def limit(self, precision: str) -> float:
        limit = 2e-4 if precision == "float32" else 2 * _BFLOAT16_ERROR[self.spectrum]
        short, long = sorted((self.rows, self.cols))
        if precision == "bfloat16" and self.spectrum != "zero":
            # Few singular values, or nearly equal ones, don't average out the polynomial's steep parts.
            if short < 16:
                raise Unsupported("below 16 rows or columns, bfloat16's own error passes 0.1: a check proves nothing")
            if short < 128 or long > 4 * short:
                limit = max(limit, 2 * _NARROW_BFLOAT16_ERROR)
        # Each further step multiplies an error by a at a zero singular value, and by about 1.2 near one.
        limit *= (1.2 if self.spectrum == "gaussian" else A) ** max(0, self.steps - 5)
        if limit > 0.1:
            raise Unsupported(
                f"{self.steps} steps on the {self.spectrum} spectrum amplify {precision} rounding "
                "so much that a check would prove nothing"
            )
        return limit

    def flops(self) -> int:
        """The cheapest schedule known, so that no kernel's rate can pass the device's peak."""
        m, n = sorted((self.rows, self.cols))
        pairs, single = divmod(self.steps, 2)
        paired = (pairs + single) * 3 * n + (4 * pairs + single) * m
        groups = 1 + self.steps // 3  # the Gram schedule restarts after two steps, then after every three
        gram = groups * 3 * n + (4 * self.steps - 4 * groups + (self.steps == 1 or self.steps % 3 == 0)) * m
        return prod(self.lead) * m * m * min(paired, gram)

    def bytes(self) -> int:
        return 2 * prod(self.input_shape) * self.item_size
