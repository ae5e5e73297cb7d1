"""For every package's tests: what a test is given must not depend on which tests ran before it in its process."""

from itertools import count

import pytest
from hypothesis.internal.conjecture import providers


@pytest.fixture(autouse=True)
def _same_draws_in_any_order(monkeypatch):
    # A worker numbers its new inputs as it goes, and the number seeds their values.
    monkeypatch.setattr("kernelmark.run.worker.checking._new_draws", count(1000))

    # Even when derandomised, Hypothesis mixes in constants from whichever of our modules have been imported so far.
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)
