"""How near each strategy gets to the true best of exhaustively measured search spaces, and at what cost.

FOLDER holds one CSV file a space: a row for each legal configuration, a numeric column for each parameter, and
`time_ms`, which is empty for a failure.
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
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import kernelmark

Point = tuple[float, ...]


@dataclass(frozen=True)
class Landscape:
    name: str
    keys: list[str]
    times: dict[Point, float]  # inf for a failure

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


def surrogate(landscape: Landscape, budget: int, seed: int) -> list[Point]:
    tried: list[Point] = []

    def measure(candidate: dict[str, float]) -> float:
        tried.append(tuple(candidate.values()))
        return landscape.times[tried[-1]]

    kernelmark.search(landscape.candidates, measure, budget, seed)
    return tried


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
# Each returns the points that it tried, in order.
STRATEGIES: dict[str, Callable[[Landscape, int, int], list[Point]]] = {
    "kernelmark": surrogate,
    "random": at_random,
    "optuna": optuna_tpe,
    **{name: partial(kernel_tuner, name) for name in KERNEL_TUNER},
}


def excess(landscape: Landscape, tried: list[Point], budget: int) -> float:
    """How much slower than the true best the best of the first `budget` distinct legal trials is."""
    counted = [point for point in dict.fromkeys(tried) if point in landscape.times][:budget]
    return min(landscape.times[point] for point in counted) / min(landscape.times.values()) - 1


def table_row(strategy: str, landscapes: list[Landscape], budget: int, seeds: int) -> list[str]:
    excesses, trials, start = np.empty((len(landscapes), seeds)), 0, time.process_time()
    for row, landscape in enumerate(landscapes):
        allowed = min(budget, len(landscape.times))
        trials += allowed * seeds
        for seed in range(seeds):
            excesses[row, seed] = excess(landscape, STRATEGIES[strategy](landscape, allowed, seed), allowed)
    cost = (time.process_time() - start) / trials
    error = excesses.mean(0).std(ddof=1) / math.sqrt(seeds)
    each = [f"{mean:.1%}" for mean in excesses.mean(1)]
    return [strategy, f"{excesses.mean():.1%} ± {error:.1%}", f"{cost * 1e3:.1f}", *each]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--budget", type=int, default=150)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    options = parser.parse_args()
    if options.budget < 1 or options.seeds < 2:
        parser.error("--budget must be at least 1, and --seeds at least 2")
    landscapes = [load(path) for path in sorted(options.folder.glob("*.csv"))]
    if not landscapes:
        parser.error(f"no CSV files in {options.folder}")
    warnings.simplefilter("ignore")  # the peers warn on every run
    print(f"Mean excess over the true best ± its standard error: {options.budget} trials, {options.seeds} seeds\n")
    header = ["Strategy", "Excess", "CPU ms a trial", *(landscape.name for landscape in landscapes)]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for strategy in options.strategies:
        STRATEGIES[strategy](landscapes[0], min(30, len(landscapes[0].times)), 0)  # imports are not a trial's cost
        with threadpool_limits(1):
            print("|", " | ".join(table_row(strategy, landscapes, options.budget, options.seeds)), "|", flush=True)


if __name__ == "__main__":
    main()
