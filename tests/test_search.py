import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelmark
from kernelmark.tune import surrogate
from kernelmark.tune.features import Features
from kernelmark.tune.search import Search, search


def grid(**axes):
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


TILES = grid(rows=range(8, 129, 8), columns=[1, 2, 4, 8, 16, 32], stages=range(1, 6), layout=["rows", "tiles", None])
FASTEST = {"rows": 64, "columns": 4, "stages": 3, "layout": "tiles"}


def tile_time(tile):
    if tile["rows"] * tile["columns"] > 1024:
        return None
    shape = abs(math.log2(tile["rows"] / 56)) + abs(math.log2(tile["columns"] / 4)) + abs(tile["stages"] - 3) / 2
    return (1 + shape) * (1 if tile["rows"] % 32 == 0 else 1.5) * (1 if tile["layout"] == "tiles" else 1.3)


def trials(candidates, measure, **options):
    seen = []
    best = search(candidates, lambda candidate: seen.append(candidate) or measure(candidate), **options)
    return best, seen


@pytest.mark.parametrize("seed", range(3))
def test_finds_the_one_best_of_1440_in_60_trials(seed):
    assert kernelmark.search(TILES, tile_time, budget=60, seed=seed) == FASTEST


def test_the_trials_depend_on_the_seed_and_not_on_the_unit():
    seen = trials(TILES, tile_time, budget=25, seed=1)[1]
    assert seen == trials(TILES, lambda tile: tile_time(tile) and tile_time(tile) / 2**30, budget=25, seed=1)[1]
    assert seen != trials(TILES, tile_time, budget=25, seed=2)[1]


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("ab", max_size=2)
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(st.sampled_from("xy"), scalars)
sweeps = st.lists(st.tuples(st.dictionaries(st.sampled_from("abd"), values), st.none() | st.floats()), max_size=4)


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(
    st.lists(st.dictionaries(st.sampled_from("abc"), values), min_size=1, max_size=20),
    st.lists(st.none() | st.floats(), min_size=1, max_size=8),
    st.integers(1, 4),
    st.integers(0, 99),
    st.lists(sweeps, max_size=2),
)
def test_any_candidates_and_times_keep_the_contract(candidates, times, spare, seed, related):
    distinct = [candidate for index, candidate in enumerate(candidates) if candidate not in candidates[:index]]
    budget = max(1, len(distinct) + 2 - spare)

    def measure(candidate):
        return times[distinct.index(candidate) % len(times)]

    best, seen = trials(candidates * 2, measure, budget=budget, seed=seed, related=related)
    assert len(seen) == len({distinct.index(candidate) for candidate in seen}) == min(budget, len(distinct))
    succeeded = [
        candidate for candidate in seen if measure(candidate) is not None and math.isfinite(measure(candidate))
    ]
    assert best == min(succeeded, key=measure, default=None)


@pytest.mark.parametrize("count", [1, 2, 3, 64, 65, 255, 256, 257])
@pytest.mark.parametrize("kind", [int, str, lambda number: [number, "x"]])
def test_any_number_of_values(count, kind):
    candidates = [{"value": kind(number)} for number in range(count)]
    assert len(trials(candidates, candidates.index, budget=6)[1]) == min(count, 6)


def test_learns_from_the_items_of_lists():
    meshes = [{"mesh": list(mesh)} for mesh in itertools.product(range(1, 11), repeat=3)]
    assert search(meshes, lambda candidate: math.dist(candidate["mesh"], (3, 8, 5)), budget=50) == {"mesh": [3, 8, 5]}


def test_a_space_and_a_budget_beyond_what_one_fit_sees(monkeypatch):
    monkeypatch.setattr("kernelmark.tune.search.POOL", 100)
    monkeypatch.setattr("kernelmark.tune.surrogate.MEMORY", 30)
    best, seen = trials(TILES, tile_time, budget=120)
    assert best == FASTEST
    assert len({str(tile) for tile in seen}) == 120


def test_batches_told_late_and_out_of_order():
    state, running = Search(TILES), []
    for _ in range(20):
        running += state.ask(4)
        while len(running) > 3:
            index = running.pop(-2)
            state.tell(index, tile_time(TILES[index]))
    assert TILES[state.best] == FASTEST


def test_resumes_from_times_that_it_never_asked_for():
    state, known = Search(TILES[:100]), range(0, 100, 3)
    for index in known:
        state.tell(index, tile_time(TILES[index]))
    first = state.ask(2)
    default = next(index for index in range(100) if index not in [*known, *first])
    state.tell(default, 0.1)
    assert sorted([*known, *first, default, *state.ask(1000)]) == list(range(100))
    assert (state.ask(1), state.best) == ([], default)
    state.tell(default, None)
    assert state.best != default


def test_adding_points_equals_starting_with_them():
    features = Features(TILES)
    points, groups = features.coordinates(np.random.default_rng(0).permutation(len(TILES)))
    prior, times = surrogate.prior(features.weights), np.r_[np.arange(17.0), np.nan, np.inf, 3]
    grown = surrogate.Surrogate(points, groups, prior, known=10, room=10)
    for point in range(10, 20):
        grown.add(point)
    whole = surrogate.Surrogate(points, groups, prior, known=20, room=0)
    np.testing.assert_allclose(grown.promise(times), whole.promise(times), atol=1e-4)


def test_the_fit_weighs_only_the_parameter_that_matters():
    candidates = grid(a=range(8), b=[0.1, 0.2, 0.3, 0.4, 0.5])
    features = Features(candidates)
    points, groups = features.coordinates(np.arange(len(candidates)))
    prior, times = surrogate.prior(features.weights), np.array([candidate["b"] for candidate in candidates])
    weights = np.exp(surrogate.fit(points, groups, times, prior, prior, steps=50))
    assert weights[-2] > 20 * weights[:-3].sum()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"candidates": []}, ValueError, "no candidates"),
        ({"candidates": {"block": [1, 2]}}, TypeError, "list of dicts, not dict"),
        ({"candidates": [{}, 3]}, TypeError, "must be a dict, not int"),
        ({"candidates": [{"block": {1}}]}, TypeError, "not set"),
        ({"measure": 3}, TypeError, "measure must be a function"),
        ({"measure": lambda _: "1.5"}, TypeError, "time must be a number"),
        ({"measure": lambda _: False}, TypeError, "time must be a number"),
        ({"measure": lambda _: 1 / 0}, ZeroDivisionError, "division"),
        ({"budget": 0}, ValueError, "budget must be"),
        ({"budget": 2.5}, ValueError, "budget must be"),
        ({"seed": -1}, ValueError, "seed must be"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        search(**{"candidates": TILES[:5], "measure": tile_time} | change)


@pytest.mark.parametrize("index", [-1, 5, 1.0])
def test_a_bad_index_is_named(index):
    with pytest.raises(ValueError, match="index"):
        Search(TILES[:5]).tell(index, 1.0)


def test_trying_everything_needs_no_scipy():
    script = "import kernelmark, sys; kernelmark.search([{'a': a} for a in range(99)], lambda c: c['a'])"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'scipy' not in sys.modules"], check=True)


def sweep_of(measure, budget=60, candidates=TILES):
    return [(tile, measure(tile)) for tile in trials(candidates, measure, budget=budget)[1]]


def on_another_device(tile):
    """Its best has four stages, not three."""
    return tile_time(tile | {"stages": tile["stages"] - 1})


def backwards(tile):
    return 1 / (tile_time(tile) or 100)


@pytest.fixture(scope="module")
def alike():
    return sweep_of(on_another_device)


@pytest.mark.parametrize("seed", range(3))
def test_a_related_sweep_finds_the_best_in_12_trials(alike, seed):
    best, seen = trials(TILES, tile_time, budget=12, seed=seed, related=[alike])
    assert seen[0] == FASTEST | {"stages": 4}
    assert best == FASTEST != search(TILES, tile_time, budget=12, seed=seed)


def test_a_sweep_that_shares_no_candidate_still_helps():
    others = [tile for tile in TILES if tile["stages"] != 3]
    ours = [tile for tile in TILES if tile["stages"] == 3]
    best, seen = trials(ours, tile_time, budget=6, related=[sweep_of(tile_time, candidates=others)])
    assert best == FASTEST
    assert all(tile in ours for tile in seen)


def test_misleading_sweeps_lose_their_say():
    assert search(TILES, tile_time, budget=80, related=[sweep_of(backwards, 40)] * 2) == FASTEST


def test_related_sweeps_in_a_space_beyond_what_one_fit_sees(alike, monkeypatch):
    monkeypatch.setattr("kernelmark.tune.search.POOL", 100)
    assert search(TILES, tile_time, budget=15, related=[alike]) == FASTEST


@pytest.mark.parametrize(
    ("related", "message"),
    [
        (3, "not int"),
        ([3], "3 as a sweep"),
        ([(TILES[0], 1.0)], "as a pair"),
        ([[(TILES[0], "1")]], "must be a number"),
    ],
)
def test_bad_related_sweeps_are_named(related, message):
    with pytest.raises(TypeError, match=message):
        search(TILES[:5], tile_time, related=related)


def trials_until_settled(measure, related=()):
    state, count = Search(TILES, related=related), 0
    while not state.settled:
        (index,) = state.ask()
        state.tell(index, measure(TILES[index]))
        count += 1
    return count, TILES[state.best]


def test_it_settles_soon_only_where_the_space_is_flat_or_related_sweeps_were_right():
    assert trials_until_settled(lambda tile: 1 + tile["rows"] / 1e5)[0] == 26
    assert trials_until_settled(tile_time, [sweep_of(tile_time)]) == (26, FASTEST)
    count, best = trials_until_settled(tile_time)
    assert (count > 100, best) == (True, FASTEST)
