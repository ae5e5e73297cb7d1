"""How often `ab --before-ref` is right, on a small repository that is installed in editable mode.

Targets: an uncommitted 5% slowdown in an imported module is `slower`, and an unchanged tree is `same`.
"""

import argparse
import json
import os
import site
import subprocess
import sys
import venv
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import subjects
from benchmarks.figures import publish, timed

PROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "products"
version = "1"
"""
MODULE = """\
def gram(x):
    for _ in range({repeats}):
        out = x @ x.T
    return out
"""
KERNELS = """\
import kernelmark
from products import gram


@kernelmark.kernel("gram")
def mine(case):
    return gram
"""
COMMAND = "ab --before-ref HEAD --load bench/kernels.py --kernel mine --set rows=32 --set cols=32 --format json"


def commit_repository(repository: Path, module: str) -> None:
    files = {"pyproject.toml": PROJECT, "src/products/__init__.py": module, "bench/kernels.py": KERNELS}
    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "commit.gpgsign=false"]
    for arguments in ("init --quiet", "add .", "commit --quiet --message Start"):
        subprocess.run([*git, *arguments.split()], cwd=repository, check=True)


def install(repository: Path, environment: Path) -> Path:
    """Returns the Python of a new environment, which has the repository and sees this one's packages."""
    venv.create(environment, symlinks=True, with_pip=True)
    python = environment / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--editable", repository], check=True)
    (packages,) = environment.glob("lib/*/site-packages")
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages()]
    (packages / "outer.pth").write_text("".join(lines))
    return python


def trial(python: Path, repository: Path) -> tuple[str, float]:
    """The verdict, and the ratio of the times."""
    command = [str(python), "-m", "kernelmark", *COMMAND.split()]
    done = subprocess.run(command, cwd=repository, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr + done.stdout)
    (change,) = json.loads(done.stdout)
    return change["verdict"], change["ratio"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    trials = parser.parse_args().trials
    subjects.calibrate()
    repeats = int(os.environ["REPEATS"])
    with TemporaryDirectory() as folder:
        repository = Path(folder, "products")
        commit_repository(repository, MODULE.format(repeats=repeats))
        python = install(repository, Path(folder, "environment"))
        for change, percent in {"an unchanged tree": 100, "an uncommitted 5%": 105}.items():
            (repository / "src/products/__init__.py").write_text(MODULE.format(repeats=repeats * percent // 100))
            runs = [timed(partial(trial, python, repository)) for _ in range(trials)]
            verdicts = Counter(verdict for (verdict, _), _ in runs)
            figures = {name: str(verdicts[name]) for name in ("faster", "slower", "same", "inconclusive", *verdicts)}
            figures["median ratio"] = f"{median(ratio for (_, ratio), _ in runs):.3f}"
            figures["median time"] = f"{median(seconds for _, seconds in runs):.1f} s"
            publish(f"ab --before-ref on a 0.3 ms NumPy kernel, {change}, {trials} trials", [figures])


if __name__ == "__main__":
    main()
