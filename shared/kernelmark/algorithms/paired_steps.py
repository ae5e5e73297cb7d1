"""Two Newton-Schulz steps in four symmetric products.

With R = XXᵀ and q(r) = a + br + cr², two steps multiply X by P(R) = q(R)·q(R·q(R)²), of degree 12. Sastre's scheme
writes P = a² + (Y + D)(Y − D) + λY + F, with Y = W² + G and cubic W, G, D and F. So a pair costs 7n³ on square input
where two symmetric steps cost 8n³, and saves a product inside the Gram iteration too.

No polynomial here has a constant term. Each matrix therefore shrinks with R, and keeps its relative precision.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.polynomial import Polynomial

from kernelmark.algorithms.newton_schulz import Factor, Products, Terms, one_step
from kernelmark.backend import Array
from kernelmark.workloads.newton_schulz import A, B, C

# D is real from about 6 up. Near 7, rounding is amplified least over R's spectrum, both at first ([0, 1]) and
# after any step ([0, 1.45]).
_LAMBDA = 7.0


class PairedProducts(Products, Protocol):
    def either_side(self, a: Array, b: Array, plus: Terms, spread: Sequence[float]) -> tuple[Array, Array]:
        """Y + D and Y − D, where Y = a bᵀ + plus is symmetric and D weighs the same matrices by `spread`."""


def _root(square: Polynomial) -> Polynomial:
    """The polynomial without a constant term whose square shares as many leading terms as it can with `square`."""
    degree = square.degree() // 2
    root = np.zeros(degree + 1)
    root[degree] = np.sqrt(square.coef[-1])
    for power in range(degree - 1, 0, -1):
        root[power] = (square.coef - np.convolve(root, root))[degree + power] / (2 * root[degree])
    return Polynomial(root)


def _weights(target: Polynomial, *basis: Polynomial) -> list[float]:
    """The combination of `basis` that equals `target`."""
    points = np.linspace(0, 1.45, 16)
    return np.linalg.lstsq(np.stack([p(points) for p in basis], axis=1), target(points), rcond=None)[0].tolist()


def _derive() -> tuple[list[float], ...]:
    r, q = Polynomial([0, 1]), Polynomial([A, B, C])
    p = q * q(r * q**2) - A**2
    y = _root(p)
    w = _root(y)
    d = _root((y**2 + _LAMBDA * y - p).cutdeg(6))
    s = r**2 + w.coef[2] / w.coef[3] * r  # of all quadratics, this one leaves W's epilogue a single term
    return (
        _weights(s - r**2, r),
        _weights(w, r * s, r),
        _weights(y - w**2, r, s, w),
        _weights(d, r, s, w),
        _weights(p - (y + d) * (y - d), r, s, y + d, y - d),
    )


_S, _W, _G, _D, _REST = _derive()


def two_steps(r: Array, products: PairedProducts) -> Factor:
    s = products.symmetric(r, r, plus=[(_S[0], r)])
    w = products.symmetric(r, s, _W[0], [(_W[1], r)])
    u, v = products.either_side(w, w, list(zip(_G, (r, s, w), strict=True)), _D)
    return Factor(A**2, products.symmetric(u, v, plus=list(zip(_REST, (r, s, u, v), strict=True))))


def factor(r: Array, steps: int, products: PairedProducts) -> Factor:
    """What one, two or three steps multiply X by. More than three need a restart from the new X."""
    if steps == 2:
        return two_steps(r, products)
    first = one_step(r, products)
    return first if steps == 1 else first.then(two_steps(first.advance(r, products), products), products)
