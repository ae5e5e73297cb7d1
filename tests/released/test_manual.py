"""The examples in the manual of 0.1.0.

| Examples | What is done with them |
|---|---|
| Commands on the `numpy` backend, and the Python, TOML and JSON around them | Run; shrunk where `SHRUNK` says so |
| Commands on other backends, which are slow or need hardware | Parsed, and planned against that backend's kernels |
| Other backends' kernel files | Loaded by a worker |
| Calls of the Triton library | Their arguments are bound to its functions |
| nox's other sessions, which take minutes | Their sessions and benchmarks must exist |
| pip, uv and Dask's own commands | Nothing |
"""

import ast
import inspect
import runpy
import subprocess
import tomllib
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
import typer.main

from kernelmark.backend import PACKAGES, ecosystems
from kernelmark.cli import app, options
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.run_plan import make_plan
from kernelmark.run.request import Request

HERE = Path(__file__).parent
MANUAL = tomllib.loads((HERE / "manual.toml").read_text())
SESSIONS = {"cpu": "numpy"} | {session: backend for backend, session in PACKAGES.items()}
BACKEND = next((name for name in ecosystems() if name != "numpy"), "numpy")
KERNELMARK = typer.main.get_command(app)
only_numpy = pytest.mark.skipif(BACKEND != "numpy", reason="the shared environment runs these")

# Each of these only prints its arguments, so that the shell expands an example's variables and loops for us.
STAND_INS = r"""
say() { local IFS=$'\t'; echo "$*"; }
kernelmark() { say kernelmark "$@"; }; nox() { say nox "$@"; }; uvx() { "$@"; }
pip() { :; }; uv() { :; }; dask() { :; }
"""
TINY = ["--set", "rows=8", "--set", "cols=8"]
SHRUNK = {  # by example: the text to replace in it, and what takes its place
    "README-2": {"512,1024": "8", "mask=causal": "mask=causal --set q_len=8 --set kv_len=8 --budget 1"},
    "running-1": {"mask=causal": "mask=causal --set q_len=8 --set kv_len=8"},
    "kernels-1": {"512,1024": "8", "conformance": "conformance --case dtype=float16"},
    "tuning-1": {"=1024": "=8", "mask=causal": "mask=causal --budget 1"},
    "comparing-1": {"ab gram": "ab gram --set rows=8 --kernel plain --processes 2"},
    "comparing-3": {"--processes 5": "gram --set rows=8 --kernel plain", "--fail-on-slower": "--threshold 900"},
    "report-1": {"nox -s report": "nox -s report -- --charts 0", "--out": "--charts 0 --out"},
    "report-inline": {"kernelmark report": "kernelmark report --charts 0"},
    "my_kernel": {"rows=512": "rows=8", "--kernel tiled": "--kernel tiled --budget 1"},
    "my_suite": {".toml": ".toml --set rows=8 --set cols=8 --set kv_len=8 --kernel tuned"},
}
AS_THEY_ARE = ["running-inline", "workloads-inline"]
KERNEL_FILES = {"ort": ["ort-1"], "torch-cuda": ["torch-1"], "wgpu": ["wgpu-1"]}


def calls(script):
    done = subprocess.run(["bash", "-ec", STAND_INS + script], capture_output=True, text=True, check=True)
    return [line.split("\t") for line in done.stdout.splitlines()]


def commands(script):
    """The backend and arguments of each `kernelmark` command, with nox's sessions passing them on as they do."""
    for program, *arguments in calls(script):
        backend = "numpy"
        if program == "nox":
            session, arguments = arguments[1] if arguments else None, arguments[3:]
            if session == "report":
                arguments = ["report", *arguments]
            elif session not in SESSIONS:
                continue
            elif not arguments or arguments[0] not in KERNELMARK.commands:
                arguments = ["run", *arguments]
            backend = SESSIONS.get(session, backend)
        if "--backend" in arguments:
            backend = arguments[arguments.index("--backend") + 1]
        yield backend, arguments


def parsed(backend, arguments):
    """The request that a measuring command makes."""
    name, *rest = arguments
    given = KERNELMARK.commands[name].make_context(name, rest).params
    shared = {key: given[key] for key in inspect.signature(options._request).parameters}
    return replace(options._request(**shared), backend=backend)


def run(*arguments):
    status = KERNELMARK.main([str(argument) for argument in arguments], standalone_mode=False)
    assert not status, arguments


def save(name, *examples):
    Path(name).write_text("\n".join(MANUAL["python"][example] for example in examples))
    return name


@pytest.fixture(autouse=True)
def _users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(HERE / "examples")
    monkeypatch.setattr(Worker, "measure_peaks", lambda worker: None)  # it takes longer than the shrunk cases do


@only_numpy
@pytest.mark.parametrize("example", [*SHRUNK, *AS_THEY_ARE])
def test_numpy_commands_run(example, root):
    save("mine.py", "README-1" if example.startswith("README") else "kernels-1")
    Path("reports").mkdir()
    Path("reports/published").symlink_to(root / "reports/published")
    if example.startswith("report"):
        for folder in ("reports/runs", "laptop", "h100", "main"):
            Path(folder).symlink_to(HERE / "runs")

    script = MANUAL["sh"][example]
    for old, new in SHRUNK.get(example, {}).items():
        assert old in script
        script = script.replace(old, new)
    for backend, arguments in commands(script):
        if backend == "numpy":
            run(*arguments)


@only_numpy
def test_no_numpy_command_is_left_out():
    others = [script for name, script in MANUAL["sh"].items() if name not in [*SHRUNK, *AS_THEY_ARE]]
    left = [arguments for backend, arguments in commands("\n".join(others)) if backend == "numpy"]
    assert left == [["report"]]  # which `report-1` has too


def test_every_measuring_command_is_planned():
    """At its full size, on the backend that this environment has."""
    load = [save(f"{name}.py", name) for name in KERNEL_FILES.get(BACKEND, [])]
    if BACKEND == "torch-cuda":
        load.append("examples/triton_kernel.py")
    if BACKEND == "numpy":
        load = [save("mine.py", "kernels-1"), "examples/my_kernel.py"]
    with closing(Worker(Request(backend=BACKEND, device="cpu", load=load))) as worker:
        info = worker.fetch_info()
    shipped = replace(info, kernels=[kernel for kernel in info.kernels if not kernel.loaded])

    found = [arguments for backend, arguments in commands("\n".join(MANUAL["sh"].values())) if backend == BACKEND]
    measuring = [arguments for arguments in found if arguments[0] in ("run", "ab", "tune")]
    assert measuring
    for arguments in measuring:
        request = parsed(BACKEND, arguments)
        assert make_plan(request, info if request.load else shipped, dry=True).tasks, arguments


@only_numpy
def test_the_other_sessions_exist(root):
    listing = subprocess.run(["nox", "--list"], cwd=root, capture_output=True, text=True, check=True).stdout
    sessions = {line.split()[1] for line in listing.splitlines() if line.startswith(("* ", "- "))} | {"tests"}
    for program, *arguments in calls("\n".join(MANUAL["sh"].values())):
        if program == "nox" and arguments:
            assert arguments[1] in sessions
            if arguments[1] == "bench":
                assert (root / "benchmarks" / f"{arguments[3]}.py").exists()


@only_numpy
def test_the_python_examples_run(capsys):
    runpy.run_path(save("script.py", "running-1", "search-1", "search-2"))
    *rows, searched, asked = capsys.readouterr().out.splitlines()
    assert [row.split()[1] for row in rows] == ["plain", "tuned"]
    assert searched == "{'rows': 96, 'columns': 4, 'layout': 'tiles'}"
    assert "'layout'" in asked


@only_numpy
def test_the_kernel_suite_and_json_files_work(capsys):
    # The body of `tiled` is left out in the manual, so it can be listed and not run.
    run("tune", "--load", save("options.py", "kernels-2"), "--dry-run", "--set", "rows=128")
    assert "6 configurations, 4 legal" in capsys.readouterr().out
    Path("suite.toml").write_text(MANUAL["toml"]["running-1"])
    run("tune", "--suite", "suite.toml", "--dry-run")
    assert "rows=768,cols=3072,dtype=bfloat16" in capsys.readouterr().out
    run("run", "--load", save("plans.py", "kernels-3"), "--kernel", "column_major", *TINY)
    Path("figures.json").write_text(MANUAL["json"]["comparing-1"])
    run("compare", "figures.json", "figures.json")


@pytest.mark.skipif(BACKEND != "torch-cuda", reason="the library is that package's")
@pytest.mark.parametrize("example", ["muon-1", "triton-attention-1", "triton-attention-2"])
def test_the_triton_library_takes_the_same_arguments(example):
    library = import_module("kernelmark_cuda")
    found = [node for node in ast.walk(ast.parse(MANUAL["python"][example])) if isinstance(node, ast.Call)]
    assert found
    for call in found:
        function = getattr(library, call.func.id)
        inspect.signature(function).bind(*call.args, **{keyword.arg: None for keyword in call.keywords})
