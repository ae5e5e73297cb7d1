"""How often a verdict is right, and how long it takes, beside two common ways to compare kernels.

Targets: identical kernels are called different in at most 1% of trials; a true 5% is found in at least 95% when
quiet; a verdict takes a median of 0.5 s or less.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit

import numpy as np

from benchmarks import subjects
from benchmarks.figures import publish, timed
from kernelmark.measure.statistics import Interval, verdict
from kernelmark.results.row import Row
from kernelmark.run.control.benchmark import run_case
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.cases import Task
from kernelmark.run.record.rows import Stamp
from kernelmark.run.request import Request
from kernelmark.workloads import Gram

Trials = list[tuple[str, float]]  # each trial's verdict and seconds
PERCENT = {"identical": 100, "slower": 105}

# Each side gets 0.2 s, so that a comparison takes about as long as ours.
_PYTEST_FILE = """
import numpy as np, pytest
from benchmarks.subjects import working

@pytest.mark.benchmark(max_time=0.2)
@pytest.mark.parametrize("percent", {percents})
def test_it(benchmark, percent):
    benchmark(working(percent), np.ones((32, 32), np.float32))
"""


def _against_reference(kernel: str, trials: int) -> list[tuple[Row, float]]:
    """The whole of a case in a live worker: set-up, both checks, warm-up and sampling."""
    stamp = Stamp(run_id="", started=datetime.now(UTC), label=None, commit=None, backend="numpy")
    request = Request(load=[subjects.__file__], kernels=["reference", kernel])
    with closing(Supervisor(Worker(request))) as supervisor:
        supervisor.worker.measure_peaks()
        runs = [
            timed(partial(run_case, supervisor, Task(Gram(rows=32, cols=32, seed=n)), stamp)) for n in range(trials)
        ]
    return [(rows[1], seconds) for rows, seconds in runs]


def kernelmark(kernel: str, trials: int) -> Trials:
    return [(row.verdict or row.status, seconds) for row, seconds in _against_reference(kernel, trials)]


def _by_threshold(before: float, after: float) -> str:
    """A method that gives no interval is read as its users read it: by whether the figures differ by 2%."""
    return verdict(Interval(*[before / after] * 3))


def mean_of_50(kernel: str, trials: int) -> Trials:
    def mean(percent: int) -> float:
        call = partial(subjects.working(percent), np.ones((32, 32), np.float32))
        timeit(call, number=5)
        return timeit(call, number=50)

    return [timed(lambda: _by_threshold(mean(100), mean(PERCENT[kernel]))) for _ in range(trials)]


def pytest_benchmark(kernel: str, trials: int) -> Trials:
    with TemporaryDirectory() as folder:
        test, results = Path(folder, "test_it.py"), Path(folder, "results.json")
        test.write_text(_PYTEST_FILE.format(percents=[100, PERCENT[kernel]] * trials))
        command = [sys.executable, "-m", "pytest", str(test), f"--benchmark-json={results}"]
        _, seconds = timed(lambda: subprocess.run(command, check=True, capture_output=True))
        medians = [entry["stats"]["median"] for entry in json.loads(results.read_bytes())["benchmarks"]]
    return [(_by_threshold(*pair), seconds / trials) for pair in zip(medians[::2], medians[1::2], strict=True)]


@contextmanager
def busy_neighbour() -> Iterator[None]:
    """Another process that uses every core and the memory bus, in bursts."""
    script = (
        "import numpy as np, random, time\n"
        "x = np.ones((700, 700))\n"
        "while True:\n"
        "    for _ in range(random.randint(1, 30)): x @ x\n"
        "    time.sleep(random.random() / 5)"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials = parser.parse_args().trials
    subjects.calibrate()
    methods = {"Kernelmark": kernelmark, "mean of 50": mean_of_50, "pytest-benchmark, medians": pytest_benchmark}
    for machine in ("quiet", "busy neighbour"):
        rows = []
        for name, method in methods.items():
            with nullcontext() if machine == "quiet" else busy_neighbour():
                same, apart = method("identical", trials), method("slower", trials)
            rows.append(
                {
                    "method": name,
                    "identical called different": f"{sum(v in ('faster', 'slower') for v, _ in same) / trials:.1%}",
                    "true 5% found": f"{sum(v == 'slower' for v, _ in apart) / trials:.1%}",
                    "median time a verdict": f"{median(seconds for _, seconds in same + apart):.2f} s",
                }
            )
        publish(f"A 0.3 ms kernel, {trials} trials, {machine}", rows)
    speedups = [row.speedup or 0 for row, _ in _against_reference("slow_start", 10)]
    spread = f"{min(speedups):.3f} to {max(speedups):.3f}"
    publish("A kernel that is 3× slower for its first 150 ms", [{"steady time / reported, 10 trials": spread}])


if __name__ == "__main__":
    main()
