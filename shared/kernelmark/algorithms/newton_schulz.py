"""The algebra of Newton-Schulz steps, in symmetric products. `schedule` puts them in order.

With R = XXᵀ, a step multiplies X by aI + Z, where Z = bR + cR². Polynomials in R commute, so the product of any two
is symmetric and costs half. Identities are carried as scalars, so that each line is one product with a linear epilogue.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from kernelmark.backend import Array
from kernelmark.workloads.newton_schulz import A, B, C

Terms = Sequence[tuple[float, Array]]


class Products(Protocol):
    """The two products that a device supplies. Each adds Σ coefficient · matrix over `plus`."""

    def symmetric(self, a: Array, b: Array, alpha: float = 1.0, plus: Terms = ()) -> Array:
        """alpha · a bᵀ + plus, where the result is known to be symmetric.

        Return it exactly symmetric, tiles on the diagonal included: later products amplify any asymmetry 100-fold.
        """

    def general(self, a: Array, b: Array, alpha: float = 1.0, plus: Terms = ()) -> Array:
        """alpha · a b + plus."""


class Factor(NamedTuple):
    """identity · I + matrix: a polynomial in R, by which some steps multiply X."""

    identity: float
    matrix: Array

    def apply(self, x: Array, products: Products) -> Array:
        return products.general(self.matrix, x, plus=[(self.identity, x)])

    def advance(self, r: Array, products: Products) -> Array:
        """The R that follows these steps, without forming X."""
        half = products.symmetric(r, self.matrix, plus=[(self.identity, r)])
        return products.symmetric(self.matrix, half, plus=[(self.identity, half)])

    def then(self, later: "Factor", products: Products) -> "Factor":
        plus = [(later.identity, self.matrix), (self.identity, later.matrix)]
        return Factor(self.identity * later.identity, products.symmetric(self.matrix, later.matrix, plus=plus))


def one_step(r: Array, products: Products) -> Factor:
    return Factor(A, products.symmetric(r, r, C, [(B, r)]))


def gram_steps(r: Array, steps: int, products: Products) -> Factor:
    """What several steps multiply X by. They iterate on the small matrix R, and never touch the wide X."""
    total = latest = one_step(r, products)
    for _ in range(steps - 1):
        r = latest.advance(r, products)
        latest = one_step(r, products)
        total = total.then(latest, products)
    return total
