"""A file exported from 12 shapes, on 12 other shapes, against tuning each of those."""

import argparse
import os
import runpy
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter

import kernelmark
from benchmarks.figures import publish
from kernelmark.registry import Config
from kernelmark.results import text
from kernelmark.results.row import Row
from kernelmark.tune.tuner import tune

KERNEL = Path(__file__).with_name("export_kernel.py")
TUNED = {"rows": [64, 160, 384, 768], "cols": [32, 128, 512]}
UNSEEN = {"rows": [50, 255, 512, 900], "cols": [48, 200, 640]}


def time_over_winner(request: kernelmark.Request, winner: Row, config: Config) -> float | None:
    """Both are timed afresh, in the same rounds. None if the kernel refuses or fails the configuration."""
    if config == winner.config:
        return 1.0
    shape = {name: [winner.params[name]] for name in UNSEEN}
    both = {name: list(dict.fromkeys([value, config[name]])) for name, value in winner.config.items()}
    rows = kernelmark.benchmark(replace(request, set=shape, config=both))
    tuned, picked = (next(row for row in rows if row.config == wanted) for wanted in (winner.config, config))
    return tuned.speedup / picked.speedup if tuned.speedup and picked.speedup else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="reports/runs")
    request = kernelmark.Request(workloads=["gram"], kernels=["tiled"], load=[KERNEL], out=parser.parse_args().out)
    start = perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERNELMARK_TUNED"] = folder  # so that no earlier winner takes part, and none is left behind
        file = Path(folder, "picker.py")
        tune(replace(request, set=TUNED), exhaustive=True, export=file)
        exported, size = runpy.run_path(str(file)), file.stat().st_size
        winners = tune(replace(request, set=UNSEEN), exhaustive=True).winners

    lines, ratios = [], []
    for winner in winners:
        shape = {name: winner.params[name] for name in UNSEEN}
        config = exported["pick"](**shape)
        ratios.append(time_over_winner(request, winner, config))
        lines.append(
            {
                "shape": text.assignments(shape),
                "picked": text.assignments(config),
                "tuned": text.assignments(winner.config),
                "picked over tuned": text.ratio(ratios[-1]) if ratios[-1] else "illegal",
            }
        )
    publish(f"{winners[0].device}, {winners[0].threads} threads", lines)
    summary = {
        "geometric mean": text.ratio(geometric_mean(filter(None, ratios))),
        "target": "1.05×",
        "illegal picks": str(ratios.count(None)),
        "configurations": str(len(exported["CONFIGS"])),
        "file": text.size(size),
        "took": f"{perf_counter() - start:.0f} s",
    }
    publish("The exported file on unseen shapes", [summary])


if __name__ == "__main__":
    main()
