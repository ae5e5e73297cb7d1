"""What earlier sweeps, of other shapes or on other devices, say about the candidates.

Each sweep gets a Gaussian process of its own, so it has an opinion even of candidates that it never tried.
"""

from collections.abc import Sequence

import numpy as np

from kernelmark.tune.features import Features, Floats, Indices
from kernelmark.tune.surrogate import Surrogate, fit, prior, worth_learning

_FIT_STEPS = 15


class Related:
    """Each sweep is the indices that it tried and their times, which are infinite for failures and not all equal."""

    def __init__(self, features: Features, sweeps: Sequence[tuple[Indices, Floats]]) -> None:
        self._features = features
        self._sweeps = []
        self._settings = []
        expected = prior(features.weights)
        for indices, times in sweeps:
            kept = worth_learning(times)
            points, groups = features.coordinates(indices[kept])
            self._sweeps.append((indices[kept], times[kept]))
            self._settings.append(fit(points, groups, times[kept], expected, expected, _FIT_STEPS))

        # The parameters that mattered there probably matter here. Their noise says nothing about ours.
        self.prior = np.append(np.mean(self._settings, axis=0)[:-1], expected[-1])
        self.rankings = [indices[np.isfinite(times)] for indices, times in self._sweeps]  # the fastest first
        self._opinions = np.full((len(features), len(sweeps)), np.nan, np.float32)

    def opinions(self, indices: Indices) -> Floats:
        """For each candidate, the score that each sweep predicts. Lower is faster."""
        new = indices[np.isnan(self._opinions[indices, 0])]
        if len(new):
            for column, ((tried, times), settings) in enumerate(zip(self._sweeps, self._settings, strict=True)):
                points, groups = self._features.coordinates(np.concatenate([tried, new]))
                model = Surrogate(points, groups, settings, known=len(tried), room=0)
                self._opinions[new, column] = model.predict(times)[0][len(tried) :]
        return self._opinions[indices]
