"""How often `ab` is right, with everything from starting its processes to storing its rows.

Targets: identical sides are called different in at most 2% of trials; a true 5% is found in at least 90%; a verdict
takes a median of 15 s or less.
"""

import argparse
from collections import Counter
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import subjects
from benchmarks.figures import publish, timed
from kernelmark.run.control.ab import ab
from kernelmark.run.request import Interpreter, Request


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    subjects.calibrate()
    for sides, percent in {"identical sides": "100", "a true 5%": "105"}.items():
        before, after = (Interpreter(environment={"PERCENT": value}) for value in ("100", percent))
        with TemporaryDirectory() as out:
            request = Request(set=subjects.PARAMS, load=[subjects.__file__], kernels=["reference"], out=out)
            runs = [timed(partial(ab, request, before, after)) for _ in range(trials)]
        verdicts = Counter(rows[-1].verdict or rows[-1].status for rows, _ in runs)
        counts = {name: str(verdicts[name]) for name in ("faster", "slower", "same", "inconclusive", *verdicts)}
        time = f"{median(seconds for _, seconds in runs):.1f} s"
        publish(f"ab on a 0.3 ms NumPy kernel, {sides}, {trials} trials", [counts | {"median time": time}])


if __name__ == "__main__":
    main()
