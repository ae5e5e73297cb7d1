"""Cheaper schedules for the same Newton-Schulz polynomial.

With R = XXᵀ, a step multiplies X by aI + Z, where Z = bR + cR². Polynomials in R commute, so the product of any two
is symmetric and costs half. Identities are carried as scalars, so that each line is one product with a linear epilogue.
"""

from collections.abc import Sequence
from typing import Protocol

from kernelmark.backend import Array
from kernelmark.workloads.newton_schulz import A, B, C

Terms = Sequence[tuple[float, Array]]


class Products(Protocol):
    """The two products that a device supplies. Each adds Σ coefficient · matrix over `plus`."""

    def symmetric(self, a: Array, b: Array, alpha: float = 1.0, plus: Terms = ()) -> Array:
        """alpha · a bᵀ + plus, where the result is known to be symmetric."""

    def general(self, a: Array, b: Array, alpha: float = 1.0, plus: Terms = ()) -> Array:
        """alpha · a b + plus."""


def gram_steps(x: Array, steps: int, products: Products) -> Array:
    """Iterate on the small matrix R and a factor Q, and touch the wide X only twice. One step is the plain one."""
    r = products.symmetric(x, x)
    q = z = products.symmetric(r, r, C, [(B, r)])
    identity = A
    for _ in range(steps - 1):
        rz = products.symmetric(r, z, plus=[(A, r)])
        r = products.symmetric(z, rz, plus=[(A, rz)])
        z = products.symmetric(r, r, C, [(B, r)])
        q = products.symmetric(q, z, plus=[(A, q), (identity, z)])
        identity *= A
    return products.general(q, x, plus=[(identity, x)])


def gram_groups(steps: int) -> list[int]:
    """Steps between restarts: two, then threes. Without a restart, rounding makes R indefinite and it blows up."""
    return [min(steps, 2), *(min(3, steps - done) for done in range(2, steps, 3))]


def iterate(x: Array, groups: Sequence[int], products: Products) -> Array:
    """Apply `sum(groups)` steps to a normalised x that has no more rows than columns."""
    for steps in groups:
        x = gram_steps(x, steps, products)
    return x
