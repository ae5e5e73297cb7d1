"""Random matrices with chosen singular values, at the cost of a few FFTs."""

from collections.abc import Callable

import numpy as np

from kernelmark.workloads.precision import Floats

Spectrum = Callable[[Floats], Floats]  # from 1, 2, ..., n to the singular values

SINGULAR_VALUES: dict[str, Spectrum] = {
    "harmonic": lambda i: 1 / i,
    "exponential": lambda i: np.exp(-i / 20),
    "rank-8": lambda i: 1.0 * (i <= 8),
}


def _rotate(rng: np.random.Generator, rows: Floats, width: int) -> Floats:
    """Pad each row to `width` and apply one random orthogonal map: twice, random signs and a Hartley transform."""
    out = np.zeros((len(rows), width), np.float32)
    out[:, rng.permutation(width)[: rows.shape[1]]] = rows
    for signs in rng.choice([-1.0, 1.0], (2, width)):
        for start in range(0, len(out), 256):
            waves = np.fft.fft(out[start : start + 256] * signs, norm="ortho")
            out[start : start + 256] = waves.real - waves.imag
    return out


def with_spectrum(spectrum: Spectrum, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """U diag(σ) Vᵀ, scaled so that its entries' mean square is 1."""
    rows, cols = shape
    sigma = spectrum(np.arange(1.0, min(shape) + 1))
    sigma = sigma[sigma > 1e-12] * np.sqrt(rows * cols / np.sum(sigma**2))
    return _rotate(rng, _rotate(rng, np.diag(sigma.astype(np.float32)), rows).T, cols)
