"""The wall time of each feature for users' own operations: small and large, from Python, a shell and nox.

Run it in an environment that has the backend: `python -m benchmarks.features --backend torch-mps`.
"""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.figures import publish
from benchmarks.overhead import KERNELMARK, seconds

SESSIONS = {"numpy": "cpu", "torch-mps": "mps", "jax-tpu": "tpu"}
FRAMEWORKS = {
    "numpy": "import numpy as xp\nBACKEND, jit, array = 'numpy', lambda f: f, xp.asarray",
    "torch-mps": "import torch as xp\nBACKEND, jit, array = 'torch', lambda f: f, xp.asarray",
    "jax-tpu": "import jax, jax.numpy as xp\nBACKEND, jit, array = 'jax', jax.jit, xp.asarray",
}
OPERATION = """
import kernelmark

@kernelmark.workload(inputs={"x": "rows cols", "w": "cols"}, sizes={"rows": 48, "cols": 640}, backend=BACKEND)
def rmsnorm(x, w):
    return x / xp.sqrt((x * x).mean(-1)[:, None] + 1e-6) * w

def right(x, w):
    return x * w * ((x * x).mean(-1)[:, None] + 1e-6) ** -0.5

def drops_a_tail(x, w):
    return x * w * ((x * x)[:, :-40].mean(-1)[:, None] + 1e-6) ** -0.5

@kernelmark.kernel("rmsnorm", backend=BACKEND, space={"pieces": [1, 2, 3, 4, 6, 8]})
def mine(case, pieces=1):
    step = -(-case.rows // pieces)
    return jit(lambda x, w: xp.concatenate([right(x[i : i + step], w) for i in range(0, case.rows, step)]))

@kernelmark.kernel("rmsnorm", backend=BACKEND)
def wrong(case):
    return jit(drops_a_tail)
"""
CLOSURES = """
import numpy, kernelmark
from operation import array, jit, right, rmsnorm
rng = numpy.random.default_rng(0)
args = [array(rng.standard_normal(shape, "float32")) for shape in (({rows}, {cols}), {cols})]
"""
SIZES = {"small": {"rows": 48, "cols": 640}, "large": {"rows": 4000, "cols": 3072}}


class Feature(NamedTuple):
    name: str
    python: str | None  # a script
    arguments: list[str] | None  # of the command line
    status: int = 0


def requested(
    backend: str, folder: str, name: str, command: str, sizes: dict[str, Any], kernel: str = "mine", **more: str
) -> Feature:
    """A feature that every interface has. `more` holds options that have the same name in all of them."""
    file = f"{folder}/operation.py"
    arguments = [command, f"--backend={backend}", f"--load={file}", f"--kernel={kernel}", f"--out={folder}/rows"]
    arguments += [f"--set={key}={str(value).lower()}" for key, value in sizes.items()]
    arguments += [f"--{key}={value}" for key, value in more.items()]

    fields = {
        "backend": backend,
        "load": [file],
        "kernels": [kernel],
        "set": {key: [value] for key, value in sizes.items()},
    }
    if command == "tune":
        script = f"kernelmark.tune(kernelmark.Request(**{fields}), **{more})"
    else:
        script = f"kernelmark.benchmark(kernelmark.Request(**{fields | more}))"
    return Feature(name, f"import kernelmark; {script}", arguments, status=int(kernel == "wrong"))


def features(backend: str, folder: str, sizes: dict[str, int]) -> Iterator[Feature]:
    closures, request = CLOSURES.format(**sizes), partial(requested, backend, folder)
    yield Feature("check", closures + "kernelmark.check(jit(right), reference=rmsnorm, args=args)", None)
    yield Feature("compare", closures + "kernelmark.compare({'a': jit(rmsnorm), 'b': jit(right)}, args=args)", None)
    yield request("run", "run", sizes)
    yield request("run, a wrong kernel", "run", sizes, kernel="wrong")
    if backend != "numpy":
        yield request("run, backward", "run", sizes | {"backward": True})
    yield request("tune and export", "tune", sizes, export=f"{folder}/picks.py")
    _, _, arguments, _ = request("ab", "ab", sizes, before=sys.executable, after=sys.executable)
    yield Feature("ab", None, arguments)


def measure(feature: Feature, backend: str, folder: str, interfaces: list[str]) -> dict[str, str]:
    """Each interface starts afresh, with no stored trials or winners."""
    nox = [shutil.which("nox") or "nox", "-s", SESSIONS[backend], "--"]
    commands: dict[str, tuple[list[str], str | None, int]] = {}
    if feature.python:
        commands["Python"] = ([sys.executable, "-c", feature.python], folder, 0)
    if feature.arguments:
        commands["shell"] = ([KERNELMARK, *feature.arguments], folder, feature.status)
        commands["nox"] = ([*nox, *feature.arguments], None, feature.status)

    times = dict.fromkeys(interfaces, "")
    for interface in filter(commands.__contains__, interfaces):
        for stored in ("rows", "reports"):
            shutil.rmtree(Path(folder, stored), ignore_errors=True)
        times[interface] = seconds(*commands[interface])
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="numpy", choices=SESSIONS)
    parser.add_argument(
        "--interfaces", nargs="+", default=["Python", "shell", "nox"], choices=["Python", "shell", "nox"]
    )
    options = parser.parse_args()
    if "nox" in options.interfaces:
        subprocess.run(["nox", "-s", SESSIONS[options.backend], "--install-only"], check=True, capture_output=True)

    with TemporaryDirectory() as folder:
        Path(folder, "operation.py").write_text(FRAMEWORKS[options.backend] + OPERATION)
        for label, sizes in SIZES.items():
            rows = [
                {"feature": feature.name} | measure(feature, options.backend, folder, options.interfaces)
                for feature in features(options.backend, folder, sizes)
            ]
            publish(f"RMSNorm on {options.backend}, {label}: {sizes['rows']} × {sizes['cols']}", rows)


if __name__ == "__main__":
    main()
