"""The Newton-Schulz driver: which steps go together, and the loop over them. A device supplies only its products.

Each group of steps forms R = XXᵀ, works out from R alone what its steps multiply X by, and applies that factor.
Nothing here writes to an array, so a framework that traces functions, as JAX does, can use it too.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kernelmark.algorithms import paired_steps
from kernelmark.algorithms.newton_schulz import Factor, Products, gram_steps
from kernelmark.backend import Array


@dataclass(frozen=True)
class Schedule:
    name: str  # `single` steps, `paired` steps, or the `gram` iteration
    steps: int
    tall: bool  # a tall matrix is transposed, so that R is the smaller of its two Gram matrices
    pairs: bool  # whether the device's products are `PairedProducts`, which take two steps at once
    spare_bits: bool = False  # whether they are `CentredProducts` in float32

    @classmethod
    def choose(
        cls, rows: int, cols: int, steps: int, *, pairs: bool, name: str | None = None, spare_bits: bool = False
    ) -> Schedule:
        """The Gram iteration is never dearer, but rounds more. It is the default where it saves enough to matter."""
        oblong = 2 * max(rows, cols) >= 3 * min(rows, cols)
        near_square = "paired" if pairs else "single"
        return cls(name or ("gram" if oblong else near_square), steps, rows > cols, pairs, spare_bits)

    def groups(self) -> list[int]:
        """The steps between restarts from X. Without restarts, rounding makes R indefinite and it blows up."""
        first, later = {"single": (1, 1), "paired": (2, 2), "gram": (2, 3)}[self.name]
        rest = [min(later, self.steps - done) for done in range(first, self.steps, later)]
        if self.spare_bits and rest[:1] == [3]:
            # R is smallest at first, and so is its rounding. In float32 this order has a third of the error.
            return [3, first, *rest[1:]]
        return [min(first, self.steps), *rest]

    def orient(self, matrix: Array) -> Array:
        """Turn the input so that it is wide, or turn the result back."""
        return matrix.mT if self.tall else matrix

    def all_but_last_product(self, x: Array, products: Products) -> tuple[Factor, Array]:
        """From a wide, normalised x: the last group's factor, and the x to apply it to.

        The last product is left to the device, which may write it straight into its caller's array.
        """
        first, *later = self.groups()
        factor = self._factor(x, first, products, paired_steps.AT_ZERO)
        for steps in later:
            x = factor.apply(x, products)
            factor = self._factor(x, steps, products, paired_steps.CENTRED if self.spare_bits else paired_steps.AT_ZERO)
        return factor, x

    def _factor(self, x: Array, steps: int, products: Any, scheme: paired_steps.Scheme) -> Factor:
        r = products.symmetric(x, x)
        return paired_steps.factor(r, steps, products, scheme) if self.pairs else gram_steps(r, steps, products)
