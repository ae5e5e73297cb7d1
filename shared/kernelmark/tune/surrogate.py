"""A Gaussian process that says which untried candidate is the most promising.

It models the rank of a time, so neither the unit nor a thousandfold outlier matters, and a failure is simply last.
Between fits, a trial adds one row to a Cholesky factor, which costs one pass over the pool.
"""

import math

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from kernelmark.tune.features import Floats, Indices

BLAS = ThreadpoolController()

OFFSET = 1.0  # the variance of the unknown mean
NOISE, LEAST_NOISE = 0.02, 1e-3  # as shares of the signal's variance; the floor keeps float32 predictions stable
TYPICAL_WEIGHT = 4.0  # the prior weights' sum, so that more parameters don't make all candidates look unrelated


def prior(weights: Floats) -> Floats:
    """The expected logarithms of the features' weights and, last, of the noise."""
    return np.log(np.append(weights * TYPICAL_WEIGHT / weights.sum(), NOISE))


def fit(points: Floats, groups: Indices, times: Floats, expected: Floats, start: Floats, steps: int) -> Floats:
    """Move the log weights and log noise towards their most probable values, under a unit normal prior."""
    scores, count = _scores(times), len(times)

    def loss(settings: Floats) -> tuple[float, Floats]:
        scaled = points * np.exp(settings[groups] / 2)
        noise = math.exp(settings[-1])
        reach = _reach(scaled, scaled)
        whiten = _whitener(_covariance(reach), noise + LEAST_NOISE)
        precision = whiten.T @ whiten
        solved = precision @ scores
        variance = scores @ solved / count  # the signal's variance has a closed form
        slope = precision - np.outer(solved, solved / variance)  # twice the loss's derivative by the covariance
        pull = slope * -1.5 * np.exp(-reach)  # and by the squared distance
        by_column = pull.sum(1) @ scaled**2 - (pull @ scaled * scaled).sum(0)
        gradient = np.append(np.bincount(groups, by_column), np.trace(slope) * noise / 2)
        surprise = settings - expected
        value = count * math.log(variance) / 2 - np.log(whiten.diagonal()).sum() + surprise @ surprise / 2
        return value, gradient + surprise

    bounds = [(-12, 4)] * len(start)
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": steps}).x


class Surrogate:
    """Predictions for a pool of points. The first `known` have been tried, and `room` more can be."""

    def __init__(self, points: Floats, groups: Indices, settings: Floats, known: int, room: int) -> None:
        self.tried = list(range(known))
        self._points = (points - points[0]) * np.exp(settings[groups] / 2).astype(np.float32)
        self._norms = np.einsum("ij,ij->i", self._points, self._points)
        self._noise = math.exp(settings[-1]) + LEAST_NOISE
        exact = self._points[:known].astype(np.float64)
        whiten = _whitener(_covariance(_reach(exact, exact)), self._noise)
        self._whiten = np.pad(whiten, (0, room))  # the inverse of the tried points' Cholesky factor
        self._basis = np.empty((known + room, len(points)), np.float32)  # their whitened covariance with the pool
        self._basis[:known] = whiten.astype(np.float32) @ self._with_pool(self.tried)
        self._variance = 1 + OFFSET - np.einsum("ij,ij->j", self._basis[:known], self._basis[:known])

    @property
    def full(self) -> bool:
        return len(self.tried) == len(self._basis)

    def add(self, point: int) -> None:
        """Count a point as tried. Its time is not needed yet."""
        count = len(self.tried)
        exact = self._points[[*self.tried, point]].astype(np.float64)
        whiten = self._whiten[:count, :count]
        row = whiten @ _covariance(_reach(exact[-1:], exact[:-1]))[0]
        pivot = math.sqrt(max(1 + OFFSET - row @ row, 0) + self._noise)
        self._whiten[count, : count + 1] = np.append(-row @ whiten, 1) / pivot
        self._basis[count] = (self._with_pool([point])[0] - row.astype(np.float32) @ self._basis[:count]) / pivot
        self._variance -= self._basis[count] ** 2
        self.tried.append(point)

    def promise(self, times: Floats) -> Floats:
        """Each point's expected improvement, given the tried points' times: inf if failed, NaN if still running."""
        count, running = len(times), np.isnan(times)
        whiten = self._whiten[:count, :count]
        scores = np.zeros(count)
        scores[~running] = _scores(times[~running])
        if running.any():  # take them to end as predicted, which spreads a batch out
            scores[running] = np.linalg.lstsq(whiten[:, running], -whiten @ scores)[0]
        white = whiten @ scores
        mean = white.astype(np.float32) @ self._basis[:count]
        deviation = np.sqrt(np.maximum(self._variance, 1e-6) * float(white @ white / (~running).sum()))
        gain = np.maximum((float(scores.min()) - mean) / deviation, -10)
        return deviation * (gain * ndtr(gain) + np.exp(-(gain**2) / 2) / math.sqrt(2 * math.pi))

    def _with_pool(self, rows: list[int]) -> Floats:
        return _covariance(_reach(self._points[rows], self._points, self._norms))


def _scores(times: Floats) -> Floats:
    """Ranks with mean 0 and deviation 1. Ties share a rank."""
    ordered = np.sort(times)
    ranks = ordered.searchsorted(times, "left") + ordered.searchsorted(times, "right")
    return (ranks - ranks.mean()) / ranks.std()


def _reach(left: Floats, right: Floats, right_norms: Floats | None = None) -> Floats:
    """√3 times the distance between each pair of rows."""
    norms = (right**2).sum(1) if right_norms is None else right_norms
    return np.sqrt(3 * np.maximum((left**2).sum(1)[:, None] + norms - 2 * left @ right.T, 0))


def _covariance(reach: Floats) -> Floats:
    """Matérn 3/2, which expects a rough surface."""
    return (1 + reach) * np.exp(-reach) + OFFSET


def _whitener(covariance: Floats, noise: float) -> Floats:
    identity = np.eye(len(covariance))
    return solve_triangular(cholesky(covariance + noise * identity, lower=True), identity, lower=True)
