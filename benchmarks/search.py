"""How near each strategy gets to the true best of exhaustively measured search spaces, and at what cost.

FOLDER holds one CSV file a space: a row for each legal configuration, a numeric column for each parameter, and
`time_ms`, which is empty for a failure.

Files that are named KERNEL-DEVICE.csv are related if they have the same kernel and columns. The strategy `related` gets
a 150-trial sweep of each of the others, and `shuffled` gets the same sweeps with their times shuffled.
"""

import argparse
import csv
import io
import json
import math
import random
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import permutations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.figures import publish
from kernelmark.tune.search import Search

Point = tuple[float, ...]
Sweep = list[tuple[dict[str, float], float]]

FULL_BUDGET = 150
SETTLED = "settled"  # as a budget: stop as `kernelmark tune` does without one


@dataclass(frozen=True)
class Landscape:
    name: str
    keys: list[str]
    times: dict[Point, float]  # inf for a failure
    related: list["Landscape"] = field(default_factory=list, repr=False, compare=False)
    sweeps: dict[int, Sweep] = field(default_factory=dict, repr=False, compare=False)  # by seed

    def sweep(self, seed: int) -> Sweep:
        """What an earlier search of this landscape would have left."""
        if seed not in self.sweeps:
            tried = surrogate(self, min(FULL_BUDGET, len(self.times)), 1000 + seed)
            self.sweeps[seed] = [(dict(zip(self.keys, point, strict=True)), self.times[point]) for point in tried]
        return self.sweeps[seed]

    @cached_property
    def axes(self) -> dict[str, list[float]]:
        return {key: sorted({point[axis] for point in self.times}) for axis, key in enumerate(self.keys)}

    @cached_property
    def candidates(self) -> list[dict[str, float]]:
        return [dict(zip(self.keys, point, strict=True)) for point in self.times]

    @cached_property
    def cache(self) -> str:
        """The times in the format that Kernel Tuner replays."""
        entries = {
            ",".join(map(str, point)): {**candidate, "time": taken if taken < math.inf else "RuntimeFailedConfig"}
            for candidate, (point, taken) in zip(self.candidates, self.times.items(), strict=True)
        }
        header = {"device_name": "recorded", "kernel_name": "recorded", "tune_params_keys": self.keys}
        return json.dumps({**header, "tune_params": self.axes, "objective": "time", "cache": entries}, indent="")


def load(path: Path) -> Landscape:
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    if not any(row.get("time_ms") for row in rows):
        raise SystemExit(f"{path} has no time_ms column, or no time in it")
    keys = [key for key in rows[0] if key != "time_ms"]
    try:
        times = {tuple(json.loads(row[key]) for key in keys): float(row["time_ms"] or "inf") for row in rows}
    except (TypeError, ValueError) as error:
        raise SystemExit(f"{path} has a cell that is not a number: {error}") from None
    return Landscape(path.stem, keys, times)


def load_all(folder: Path) -> list[Landscape]:
    landscapes = [load(path) for path in sorted(folder.glob("*.csv"))]
    for one, other in permutations(landscapes, 2):
        if one.name.partition("-")[0] == other.name.partition("-")[0] and set(one.keys) == set(other.keys):
            one.related.append(other)
    return landscapes


def surrogate(
    landscape: Landscape, budget: int, seed: int, stop_early: bool = False, related: Sequence[Sweep] = ()
) -> list[Point]:
    state, points, tried = Search(landscape.candidates, budget, seed, related), list(landscape.times), list[Point]()
    while len(tried) < budget and not (stop_early and state.settled):
        (index,) = state.ask()
        tried.append(points[index])
        state.tell(index, landscape.times[points[index]])
    return tried


def with_related(landscape: Landscape, budget: int, seed: int, stop_early: bool = False) -> list[Point]:
    return surrogate(landscape, budget, seed, stop_early, [other.sweep(seed) for other in landscape.related])


def with_shuffled(landscape: Landscape, budget: int, seed: int, stop_early: bool = False) -> list[Point]:
    rng, sweeps = random.Random(seed), []
    for other in landscape.related:
        candidates, times = zip(*other.sweep(seed), strict=True)
        sweeps.append(list(zip(candidates, rng.sample(times, len(times)), strict=True)))
    return surrogate(landscape, budget, seed, stop_early, sweeps)


def at_random(landscape: Landscape, budget: int, seed: int) -> list[Point]:
    return random.Random(seed).sample(list(landscape.times), budget)


def optuna_tpe(landscape: Landscape, budget: int, seed: int) -> list[Point]:
    """Multivariate TPE. So that no trial is wasted, each proposal becomes the nearest legal point not yet tried."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True))
    points, tried = list(landscape.times), list[int]()
    columns = zip(landscape.axes.values(), np.array(points).T, strict=True)
    places = np.array([np.searchsorted(values, column) for values, column in columns])
    sizes = np.array([len(values) for values in landscape.axes.values()])
    # Categories suit these rugged spaces better than integer ranges do.
    choices = optuna.distributions.CategoricalDistribution
    ranges = {key: choices(range(len(values))) for key, values in landscape.axes.items()}
    for _ in range(budget):
        trial = study.ask(ranges)
        distances = 1 / sizes @ np.abs(places - [[trial.params[key]] for key in landscape.keys])
        distances[tried] = np.inf
        tried.append(int(distances.argmin()))
        study.tell(trial, landscape.times[points[tried[-1]]])
    return [points[index] for index in tried]


def kernel_tuner(strategy: str, landscape: Landscape, budget: int, seed: int) -> list[Point]:
    """One of Kernel Tuner's strategies with its default settings, in its simulation mode, told what is legal."""
    from kernel_tuner import tune_kernel

    def legal(*values: float, **named: float) -> bool:  # it is called both ways
        return (values or tuple(named[key] for key in landscape.keys)) in landscape.times

    random.seed(seed)
    np.random.seed(seed)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        cache = Path(folder, "cache.json")
        cache.write_text(landscape.cache)
        results, _ = tune_kernel(
            *("recorded", "__global__ void recorded() {}", 1, [], landscape.axes),
            restrictions=[legal],
            strategy=strategy,
            strategy_options={"max_fevals": budget},
            cache=str(cache),
            simulation_mode=True,
            quiet=True,
        )
    return [tuple(result[key] for key in landscape.keys) for result in results]


KERNEL_TUNER = [
    *("adaptive_tabu_greywolf", "bayes_opt", "diff_evo", "dual_annealing", "firefly_algorithm", "genetic_algorithm"),
    *("greedy_ils", "greedy_mls", "hybrid_vndx", "pso", "simulated_annealing"),
]
OURS: dict[str, Callable[..., list[Point]]] = {
    "kernelmark": surrogate,
    "related": with_related,
    "shuffled": with_shuffled,
}
# Each returns the points that it tried, in order.
STRATEGIES: dict[str, Callable[..., list[Point]]] = {
    **OURS,
    "random": at_random,
    "optuna": optuna_tpe,
    **{name: partial(kernel_tuner, name) for name in KERNEL_TUNER},
}


def excess(landscape: Landscape, tried: list[Point], budget: int) -> float:
    """How much slower than the true best the best of the first `budget` distinct legal trials is."""
    counted = [point for point in dict.fromkeys(tried) if point in landscape.times][:budget]
    return min(landscape.times[point] for point in counted) / min(landscape.times.values()) - 1


class Result(NamedTuple):
    strategy: str
    budget: str
    landscape: str
    seed: int
    trials: int
    excess: float


def replay(strategy: str, budget: str, landscape: Landscape, seed: int) -> Result:
    allowed = min(FULL_BUDGET if budget == SETTLED else int(budget), len(landscape.times))
    options = {"stop_early": True} if budget == SETTLED else {}
    tried = STRATEGIES[strategy](landscape, allowed, seed, **options)
    trials = min(len(tried), allowed)
    return Result(strategy, budget, landscape.name, seed, trials, round(excess(landscape, tried, allowed), 5))


def summary(results: Sequence[Result], seeds: int, cpu_s: float) -> dict[str, str]:
    """`results` go by landscape, and within that by seed."""
    excesses = np.array([result.excess for result in results]).reshape(-1, seeds)
    error = excesses.mean(0).std(ddof=1) / math.sqrt(seeds)
    trials = sum(result.trials for result in results)
    return {
        "Strategy": results[0].strategy,
        "Budget": results[0].budget,
        "Excess": f"{excesses.mean():.1%} ± {error:.1%}",
        "Trials": f"{trials / len(results):.0f}",
        "CPU ms a trial": f"{cpu_s / trials * 1e3:.1f}",
        **{first.landscape: f"{mean:.1%}" for first, mean in zip(results[::seeds], excesses.mean(1), strict=True)},
    }


def _budget(text: str) -> str:
    if text != SETTLED and int(text) < 1:
        raise ValueError(text)
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--budget", nargs="+", type=_budget, default=["150"], help=f"trials, or {SETTLED}")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    parser.add_argument("--only", nargs="+", metavar="NAME", help="score these; the rest still give related sweeps")
    parser.add_argument("--save", type=Path, metavar="FILE.csv", help="write each search's result")
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error("--seeds must be at least 2")
    if SETTLED in options.budget and not set(options.strategies) <= set(OURS):
        parser.error(f"the budget {SETTLED} is only for --strategies {' '.join(OURS)}")
    landscapes = [one for one in load_all(options.folder) if not options.only or one.name in options.only]
    if len(landscapes) < len(options.only or [None]):
        parser.error(f"{options.folder} has no CSV files, or not all of those named")

    warnings.simplefilter("ignore")  # the peers warn on every run
    runs = list(product(landscapes, range(options.seeds)))
    lines, saved = [], []
    for strategy, budget in product(options.strategies, options.budget):
        STRATEGIES[strategy](landscapes[0], min(30, len(landscapes[0].times)), 0)  # imports are not a trial's cost
        with threadpool_limits(1):
            if strategy in ("related", "shuffled"):  # and nor are the earlier sweeps
                for landscape, seed in runs:
                    for other in landscape.related:
                        other.sweep(seed)
            start = time.process_time()
            results = [replay(strategy, budget, landscape, seed) for landscape, seed in runs]
        lines.append(summary(results, options.seeds, time.process_time() - start))
        saved += results
    publish(f"Mean excess over the true best ± its standard error, over {options.seeds} seeds", lines)
    if options.save:
        with options.save.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([Result._fields, *saved])


if __name__ == "__main__":
    main()
