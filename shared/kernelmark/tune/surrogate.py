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
TRUST, DOUBT = 0.5, 0.5  # before any trial, the mean and the variance of the related sweeps' total multiple
MEMORY = 300  # the most trials that one fit learns from


def worth_learning(times: Floats) -> Indices:
    """Places in `times`, the fastest first. Of too many: the fastest, and the rest evenly by rank."""
    ranked = np.argsort(times, kind="stable")
    if len(ranked) <= MEMORY:
        return ranked
    rest = np.linspace(MEMORY // 2, len(ranked) - 1, MEMORY // 2).round().astype(np.intp)
    return np.concatenate([ranked[: MEMORY // 2], ranked[rest]])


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
    """Predictions for a pool of points. The first `known` have been tried, and `room` more can be.

    `opinions` has a column of predicted scores for each related sweep. The model adds a multiple of each column to
    its own surface, and the trials decide those multiples, so a sweep that misleads loses its say.
    """

    def __init__(
        self, points: Floats, groups: Indices, settings: Floats, known: int, room: int, opinions: Floats | None = None
    ) -> None:
        self.tried = list(range(known))
        self._points = (points - points[0]) * np.exp(settings[groups] / 2).astype(np.float32)
        self._norms = np.einsum("ij,ij->i", self._points, self._points)
        self._noise = math.exp(settings[-1]) + LEAST_NOISE

        opinions = np.empty((len(points), 0), np.float32) if opinions is None else opinions
        sweeps = max(opinions.shape[1], 1)
        self._expected = opinions.sum(1) * (TRUST / sweeps)
        self._trends = opinions * math.sqrt(DOUBT / sweeps)

        whiten = _whitener(self._among(self.tried, self.tried), self._noise)
        self._whiten = np.pad(whiten, (0, room))  # the inverse of the tried points' Cholesky factor
        self._basis = np.empty((known + room, len(points)), np.float32)  # their whitened covariance with the pool
        self._basis[:known] = whiten.astype(np.float32) @ self._with_pool(self.tried)
        explained = np.einsum("ij,ij->j", self._basis[:known], self._basis[:known])
        self._variance = 1 + OFFSET + (self._trends**2).sum(1) - explained

    @property
    def full(self) -> bool:
        return len(self.tried) == len(self._basis)

    def add(self, point: int) -> None:
        """Count a point as tried. Its time is not needed yet."""
        count = len(self.tried)
        covariance = self._among([point], [*self.tried, point])[0]
        whiten = self._whiten[:count, :count]
        row = whiten @ covariance[:-1]
        pivot = math.sqrt(max(covariance[-1] - row @ row, 0) + self._noise)
        self._whiten[count, : count + 1] = np.append(-row @ whiten, 1) / pivot
        self._basis[count] = (self._with_pool([point])[0] - row.astype(np.float32) @ self._basis[:count]) / pivot
        self._variance -= self._basis[count] ** 2
        self.tried.append(point)

    def predict(self, times: Floats) -> tuple[Floats, Floats, float]:
        """Each point's expected score and its deviation, and the best score so far.

        `times` are the tried points': inf if failed, NaN if still running.
        """
        count, running = len(times), np.isnan(times)
        whiten = self._whiten[:count, :count]
        expected = self._expected - self._expected[self.tried].mean()  # the scores, too, have a mean of 0
        surprises = np.zeros(count)
        surprises[~running] = _scores(times[~running]) - expected[self.tried][~running]
        if running.any():  # take them to end as predicted, which spreads a batch out
            surprises[running] = np.linalg.lstsq(whiten[:, running], -whiten @ surprises)[0]
        white = whiten @ surprises
        mean = expected + white.astype(np.float32) @ self._basis[:count]
        signal = max(float(white @ white / (~running).sum()), 1e-6)
        deviation = np.sqrt(np.maximum(self._variance, 1e-6) * signal)
        return mean, deviation, float((surprises + expected[self.tried]).min())

    def promise(self, times: Floats) -> Floats:
        """Each point's expected improvement on the best score so far."""
        mean, deviation, best = self.predict(times)
        gain = np.maximum((best - mean) / deviation, -10)
        return deviation * (gain * ndtr(gain) + np.exp(-(gain**2) / 2) / math.sqrt(2 * math.pi))

    def _among(self, rows: list[int], columns: list[int]) -> Floats:
        """The covariance of a few points with a few, in float64 since it will be factored."""
        points, trends = self._points, self._trends
        reach = _reach(points[rows].astype(np.float64), points[columns].astype(np.float64))
        return _covariance(reach) + trends[rows].astype(np.float64) @ trends[columns].T

    def _with_pool(self, rows: list[int]) -> Floats:
        covariance = _covariance(_reach(self._points[rows], self._points, self._norms))
        if self._trends.size:
            covariance += self._trends[rows] @ self._trends.T
        return covariance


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
