"""The schedules' algebra, and their accuracy in 16 bits."""

import numpy as np
import pytest
import torch

from kernelmark.algorithms import paired_steps
from kernelmark.algorithms.schedule import Schedule
from kernelmark.workloads.newton_schulz import A, B, C, NewtonSchulz, exactly, gain
from kernelmark_cuda.muon import fast_newtonschulz, newton_schulz


class Scalars:
    """On a diagonal matrix, products are elementwise."""

    def __init__(self):
        self.stored = []

    def symmetric(self, a, b, alpha=1.0, plus=()):
        self.stored.append(alpha * a * b + sum(weight * term for weight, term in plus))
        return self.stored[-1]

    general = symmetric

    def either_side(self, a, b, plus, spread):
        sides = [[(w + sign * s, term) for (w, term), s in zip(plus, spread, strict=True)] for sign in (1, -1)]
        return [self.symmetric(a, b, plus=side) for side in sides]


def error(result, expected):
    return np.linalg.norm(result.double().cpu().numpy() - expected) / np.linalg.norm(expected)


def plain(g):
    x = g / (g.norm() + 1e-7)
    for _ in range(5):
        r = x @ x.T
        x = A * x + (B * r + C * (r @ r)) @ x
    return x


@pytest.mark.parametrize("pairs", [True, False])
@pytest.mark.parametrize("name", ["single", "paired", "gram"])
def test_schedules_are_the_same_polynomial_and_never_overflow_float16(name, pairs):
    sigma = np.concatenate([np.geomspace(1e-9, 1, 500), np.linspace(0, 1, 2000)])
    for steps in range(1, 10):
        products = Scalars()
        factor, x = Schedule(name, steps, tall=False, pairs=pairs).all_but_last_product(sigma, products)
        result = factor.apply(x, products)
        np.testing.assert_allclose(result, sigma * gain(sigma**2, steps), rtol=1e-8)
        assert np.abs(products.stored).max() * newton_schulz.SCALE < 65504 / 2


@pytest.mark.parametrize("cols", [64, 256], ids=["square", "oblong"])
@pytest.mark.parametrize("spectrum", ["gaussian", "harmonic", "exponential", "rank-8"])
def test_at_least_as_accurate_as_plain_bfloat16(device, spectrum, cols):
    (tensor,) = NewtonSchulz(rows=64, cols=cols, spectrum=spectrum, dtype="bfloat16").inputs(0)
    values = tensor.values.astype(np.float64)
    expected = exactly(values / np.linalg.norm(values), 5)
    g = torch.tensor(values).to(device, torch.bfloat16)
    ours, theirs = error(fast_newtonschulz(g), expected), error(plain(g), expected)
    print(f"{spectrum} 64x{cols}: {ours:.4f} against {theirs:.4f}")
    assert ours <= theirs


def test_scaling_holds_at_the_magnitudes_of_8192(device, monkeypatch):
    """A band of a normalised 8192² Gaussian matrix has its X's entries, 1/n, and its R's: 1/n and n^-1.5."""
    band = np.random.default_rng(0).standard_normal((32, 8192)) / 8192
    eigenvalues, vectors = np.linalg.eigh(band @ band.T)
    expected = (vectors * (gain(eigenvalues, 2) - A**2)) @ vectors.T

    def error_off_the_diagonal():
        x = torch.tensor(band * newton_schulz.SCALE)[None].to(device, torch.float16)
        products = newton_schulz.ScaledProducts()
        factor = paired_steps.two_steps(products.symmetric(x, x), products)
        return error(factor.matrix[0].double().triu(1) / newton_schulz.SCALE, np.triu(expected, 1))

    assert error_off_the_diagonal() < 2 * 2**-11
    monkeypatch.setattr(newton_schulz, "SCALE", 1.0)
    assert error_off_the_diagonal() > 10 * 2**-11, "unscaled, this input should reach the subnormals"


def test_largest_intermediates_stay_finite(device):
    """One entry holds nearly all the norm, so entries are as large as spectral norms."""
    g = torch.zeros(16, 48, device=device)
    g[0, 0], g[1, 1], g[2, 2] = 1.0, 0.16, 1e-4
    values = g.double().cpu().numpy()
    assert error(fast_newtonschulz(g), exactly(values / np.linalg.norm(values), 5)) < 0.04
