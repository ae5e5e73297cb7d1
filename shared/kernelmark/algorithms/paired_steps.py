"""Two Newton-Schulz steps in four symmetric products.

With R = XXᵀ and q(r) = a + br + cr², two steps multiply X by P(R) = q(R)·q(R·q(R)²), of degree 12. Sastre's scheme
writes P = P₀ + (Y + D)(Y − D) + λY + F, with Y = W² + G and cubic W, G, D and F. So a pair costs 7n³ on square input
where two symmetric steps cost 8n³, and saves a product inside the Gram iteration too.

The polynomials are in T = R − centre · I, and none has a constant term. Each matrix therefore shrinks with T, and keeps
its relative precision.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, cast

import numpy as np
from numpy.polynomial import Polynomial

from kernelmark.algorithms.newton_schulz import Factor, Products, Terms, one_step
from kernelmark.backend import Array
from kernelmark.workloads.newton_schulz import A, B, C


class PairedProducts(Products, Protocol):
    def either_side(self, a: Array, b: Array, plus: Terms, spread: Sequence[float]) -> tuple[Array, Array]:
        """Y + D and Y − D, where Y = a bᵀ + plus is symmetric and D weighs the same matrices by `spread`."""


class CentredProducts(PairedProducts, Protocol):
    def shifted(self, matrix: Array, amount: float) -> Array:
        """matrix + amount · I."""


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


class Scheme(NamedTuple):
    """The weights of the terms that are added to each of the four products."""

    centre: float
    constant: float  # P at the centre
    s: list[float]
    w: list[float]
    g: list[float]
    d: list[float]
    rest: list[float]

    @classmethod
    def derive(cls, centre: float, lambda_: float) -> "Scheme":
        t, q = Polynomial([0, 1]), Polynomial([A, B, C])
        r = t + centre
        both_steps = q(r) * q(r * q(r) ** 2)
        constant = float(both_steps(0))
        p = both_steps - constant
        y = _root(p)
        w = _root(y)
        d = _root((y**2 + lambda_ * y - p).cutdeg(6))
        s = t**2 + w.coef[2] / w.coef[3] * t  # of all quadratics, this one leaves W's epilogue a single term
        return cls(
            centre,
            constant,
            s=_weights(s - t**2, t),
            w=_weights(w, t * s, t),
            g=_weights(y - w**2, t, s, w),
            d=_weights(d, t, s, w),
            rest=_weights(p - (y + d) * (y - d), t, s, y + d, y - d),
        )


# D is real from λ = 6 or so up. Near 7, rounding is amplified least over R's spectrum, both at first ([0, 1]) and
# after any step ([0, 1.45]).
AT_ZERO = Scheme.derive(centre=0.0, lambda_=7.0)

# Steps draw R's eigenvalues towards 1, where the terms of a polynomial about zero cancel. About this centre they cancel
# far less, and a larger one would cost precision where the eigenvalues are still small. D is real from λ = −1.15 up.
CENTRED = Scheme.derive(centre=0.2, lambda_=-0.5)


def two_steps(r: Array, products: PairedProducts, scheme: Scheme = AT_ZERO) -> Factor:
    t = cast(CentredProducts, products).shifted(r, -scheme.centre) if scheme.centre else r
    s = products.symmetric(t, t, plus=[(scheme.s[0], t)])
    w = products.symmetric(t, s, scheme.w[0], [(scheme.w[1], t)])
    u, v = products.either_side(w, w, list(zip(scheme.g, (t, s, w), strict=True)), scheme.d)
    return Factor(scheme.constant, products.symmetric(u, v, plus=list(zip(scheme.rest, (t, s, u, v), strict=True))))


def factor(r: Array, steps: int, products: PairedProducts, scheme: Scheme = AT_ZERO) -> Factor:
    """What one, two or three steps multiply X by. More than three need a restart from the new X."""
    if steps == 2:
        return two_steps(r, products, scheme)
    first = one_step(r, products)
    if steps == 1:
        return first
    return first.then(two_steps(first.advance(r, products), products, scheme), products)
