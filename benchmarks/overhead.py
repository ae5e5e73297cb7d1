"""What Kernelmark itself costs, through each interface, on small and large requests."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import publish, timed

KERNELMARK = str(Path(sys.executable).with_name("kernelmark"))
_PYTHON = "import kernelmark as k; k.benchmark(k.Request(workloads=['gram'], set={'rows': [96]}, out='small'))"
_SPACE = """
import kernelmark

@kernelmark.kernel("gram", space={name: range(10) for name in "abcde"}, illegal=lambda a: a % 2 and "odd")
def wide(case, **options):
    return lambda x: x @ x.T
"""
_SIZES = ",".join(map(str, range(1, 51)))
_SWEEP = f"run gram --suite conformance --set rows={_SIZES} --set cols=3,5,7,9,11 --out large"
_TUNE = "tune --load wide.py --set rows=96"

# What is timed, its arguments, the exit status that it must give, and any target.
COMMANDS = [
    ("--help", "--help", 0, "0.3 s"),
    ("an impossible size", "run gram --set rows=10000000", 2, "2 s"),
    ("a mistyped kernel", "run gram --kernel plian", 2, "2 s"),
    ("list", "list", 0, ""),
    ("run, one case", "run gram --set rows=96 --out small", 0, ""),
    ("run, checking 1,750 small cases", _SWEEP, 0, ""),
    ("the same, resumed when complete", f"{_SWEEP} --resume", 0, ""),
    ("compare, one row", "compare small small", 0, ""),
    ("compare, 1,750 rows", "compare large large", 0, ""),
    ("report, one row", "report small", 0, ""),
    ("tune --dry-run, 100,000 configurations", f"{_TUNE} --dry-run", 0, ""),
    ("tune, 50 trials among them", f"{_TUNE} --budget 50", 0, ""),
]


def seconds(command: list[str], folder: str | None, status: int = 0) -> str:
    done, taken = timed(partial(subprocess.run, command, cwd=folder, capture_output=True, text=True))
    if done.returncode != status:
        raise RuntimeError(f"{command} gave status {done.returncode}: {done.stderr[-2000:]}")
    return f"{taken:.2f} s"


def main() -> None:
    with TemporaryDirectory() as folder:
        Path(folder, "wide.py").write_text(_SPACE)
        rows = [
            {"command": name, "time": seconds([KERNELMARK, *arguments.split()], folder, status), "target": target}
            for name, arguments, status, target in COMMANDS
        ]
        rows.append({"command": "one case, from Python", "time": seconds([sys.executable, "-c", _PYTHON], folder)})
        nox = [shutil.which("nox") or "nox"]
        subprocess.run([*nox, "--install-only"], check=True, capture_output=True)
        one = [*nox, "-s", "cpu", "--", "gram", "--set", "rows=96", "--out", folder]
        rows.append({"command": "one case, through nox", "time": seconds(one, None)})
    rows.append({"command": "bare nox", "time": seconds(nox, None), "target": "90 s"})
    publish("Wall time", rows)


if __name__ == "__main__":
    main()
