"""A row describes the code that ran: the kernel file's own neighbours, as they were when the row was made."""

import json
import os
import shutil
import textwrap
import venv
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import kernelmark
from kernelmark import registry
from kernelmark.errors import UsageError
from kernelmark.run.control.ab import ab
from kernelmark.run.control.sequence import CHECK_ONLY
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.record import journal
from kernelmark.run.record.listener import Listener
from kernelmark.run.request import Interpreter, Request
from kernelmark.run.used_code import find, name_of_file
from kernelmark.tune.tuner import tune
from kernelmark.workloads import Gram

ONE_CASE = {"suite": "conformance", "case": "rows=16"}  # which is checked and not timed


class Notes(Listener):
    text = ""

    def note(self, text):
        self.text += text


def write(**files):
    """`a__b` names `a/b.py`."""
    for name, text in files.items():
        path = Path(name.replace("__", "/") + ".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))


def kernel(name, top="", set_up="pass", factor="1", options=""):
    """A kernel that is right if `factor` comes to 1."""
    return "\n".join(
        [
            "import importlib, os, sys, numpy as np, kernelmark",
            top,
            f"@kernelmark.kernel('gram', name={name!r}, {options})",
            "def set_up(case, **config):",
            f"    {set_up}",
            f"    return lambda x: x @ x.mT * x.dtype.type({factor})",
        ]
    )


def checked(*files, interpreter=None):
    """Each loaded kernel's fault, or None, and the record of each file's code."""
    with closing(Supervisor(Worker(Request(load=files), interpreter))) as supervisor:
        candidates = [c for c in supervisor.candidates(Gram(rows=4)) if c.kernel != "tuned"]
        faults = [outcome.fault for outcome in supervisor.measure(Gram(rows=4), candidates, CHECK_ONLY)]
        found = {c.kernel: fault and fault.status for c, fault in zip(candidates, faults, strict=True)}
        assert found.pop("plain") is None
        return found, supervisor.worker.code()


@pytest.fixture
def bare():
    """An interpreter that has only NumPy, and its folder of packages."""
    venv.create("bare", symlinks=True)
    (packages,) = Path("bare").resolve().glob("lib/*/site-packages")
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    return Interpreter("bare/bin/python", {"PYTHONPATH": ""}), packages


def test_neighbours_and_the_working_directory_come_before_installed_packages(bare):
    interpreter, packages = bare
    for name in ("project", "at_root"):
        (packages / f"{name}.py").write_text("FACTOR = 2")
    write(
        tree__project="FACTOR = 1",
        tree__secrets="FACTOR = 1",  # the worker has already imported Python's own
        at_root="FACTOR = 1",
        fractions="raise ImportError('the working directory must not hide the standard library')",
        other__installed=kernel("installed", "import project", factor="project.FACTOR / 2"),
        tree__numpy=kernel(  # nor does a kernel file hide what it is named after
            "mine",
            "import at_root, fractions, project, secrets",
            factor="project.FACTOR * secrets.FACTOR * at_root.FACTOR",
        ),
    )
    faults, _ = checked("other/installed.py", "tree/numpy.py", interpreter=interpreter)
    assert faults == {"installed": None, "mine": None}


def test_two_files_neighbours_of_one_name_never_mix():
    # Each is right only with its own neighbours: on loading, in a hook, the set-up and the call, and through `common`.
    for folder, value in (("a", 2), ("b", 3)):
        parts = "early.VALUE, late.VALUE, importlib.import_module('pkg.called').VALUE, common.VALUE"
        hook = f"illegal=lambda: __import__('hooked').VALUE != {value}"
        factor = f"np.mean([{parts}]) / {value}"
        write(**{f"{folder}__{name}": f"VALUE = {value}" for name in ("early", "hooked", "late", "pkg__called")})
        write(**{f"{folder}__mine": kernel(folder, "import common, early", "import late", factor, hook)})
        # These two share a folder, and each points its import path at another.
        top = f"sys.path.insert(0, {folder!r}); import early"
        write(**{f"both__{folder}": kernel(f"via_{folder}", top, factor=f"early.VALUE / {value}")})
    write(common="from early import VALUE")
    faults, _ = checked("a/mine.py", "b/mine.py", "both/a.py", "both/b.py")
    assert faults == dict.fromkeys(["a", "b", "via_a", "via_b"])


def test_files_in_one_folder_share_their_neighbours():
    write(
        common=kernel("common", "import deep"),  # it would be registered twice
        deep="",
        first=kernel("first", "import common"),
        second=kernel("second", "import common, first"),
    )
    faults, (_, second) = checked("first.py", "second.py")
    assert faults == dict.fromkeys(["common", "first", "second"])
    assert set(second) == {"kernel file", "module common", "module deep", "module first"}


def test_a_second_copy_of_the_framework_is_refused():
    write(tree__numpy="", tree__mine=kernel("mine"))
    with pytest.raises(UsageError, match=r"mine\.py has a copy of numpy"):
        checked("tree/mine.py")


def test_an_edit_within_a_second_is_not_hidden_by_cached_bytecode(monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    write(mine=kernel("mine", "import helper", factor="helper.FACTOR"))
    for factor, fault in ((1, None), (2, "wrong")):
        write(helper=f"FACTOR = {factor}")
        os.utime("helper.py", (1e9, 1e9 + factor / 10))
        assert checked("mine.py")[0] == {"mine": fault}


def test_a_kernel_can_spawn_processes(bare):
    top = "import helper, multiprocessing\ndef one(): return helper.FACTOR"
    set_up = "with multiprocessing.get_context('spawn').Pool(1) as pool: factor = pool.apply_async(one).get(200)"
    write(folder__helper="FACTOR = 1", **{"folder__my-kernel": kernel("mine", top, set_up, "factor")})
    assert checked("folder/my-kernel.py", interpreter=bare[0])[0] == {"mine": None}


def test_the_record_holds_what_was_imported_or_read_and_nothing_else(bare):
    interpreter, packages = bare
    (packages / "library").mkdir()
    (packages / "library/__init__.py").write_text("import dependency; open(__path__[0] + '/table.txt').close()")
    for path in (packages / "library/table.txt", packages / "dependency.py", "weights.txt", "kernel.c"):
        Path(path).write_text("1")
    Path(".triton/cache").mkdir(parents=True)
    Path(".triton/cache/compiled").write_text("")
    write(folder__late="", folder__unused="", folder__by_path="")
    steps = [
        "import late, library, runpy, subprocess, wave",
        "importlib.util.find_spec('optional')",
        "runpy.run_path(os.path.dirname(__file__) + '/by_path.py')",
        "np.loadtxt('weights.txt')",
        "open('.triton/cache/compiled').close()",
        "open('scratch', 'w').close(); open('scratch').close()",
        "subprocess.run(['true', 'kernel.c', '-o', 'kernel.so'])",
        "os.abort()",  # the record outlives a crash
    ]
    write(folder__mine=kernel("mine", "import importlib.util", "; ".join(steps)))
    faults, (code,) = checked("folder/mine.py", interpreter=interpreter)
    assert faults == {"mine": "crashed"}
    assert {name for name, digest in code.items() if digest == "made"} == {"file scratch", "file kernel.so"}
    assert {name for name, digest in code.items() if digest != "made"} == {
        "kernel file",
        *("module late", "module library", "module dependency", "module optional", "package library/table.txt"),
        *("neighbour by_path.py", "file weights.txt", "file kernel.c"),
    }

    (packages / "dependency.py").write_text("2")
    write(folder__optional="", folder__unused="2")
    with closing(Worker(Request(load=["folder/mine.py"]), interpreter)) as worker:
        assert sorted(worker.changed([code])) == ["module dependency", "module optional"]


def test_names_in_the_record_hold_no_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    paths = ("/home/ada/project/data/a", "/home/ada/b", "/scratch/ada/c", "d")
    assert [name_of_file(path, "/home/ada/project/bench/mine.py") for path in paths] == [
        "neighbour ../data/a",
        "file ~/b",
        "file /scratch/$USER/c",
        "file d",
    ]
    assert find("file /scratch/$USER/c", "mine.py", []) == "/scratch/ada/c"


def test_resume_notices_a_file_that_only_a_finished_cases_set_up_read():
    Path("factor.txt").write_text("1")
    write(mine=kernel("mine", set_up="factor = np.loadtxt('factor.txt')", factor="factor"))
    request = Request(load=["mine.py"], kernels=["mine"], resume=True, **ONE_CASE)
    (first,) = kernelmark.benchmark(request)
    assert kernelmark.benchmark(request) == [first]
    Path("factor.txt").write_text("2")
    (row,) = kernelmark.benchmark(request, notes := Notes())
    assert (first.status, row.status) == ("checked", "wrong")
    assert "the file factor.txt changed; starting anew" in notes.text


def test_resume_notices_a_change_in_kernelmark_itself(monkeypatch):
    request = Request(workloads=["gram"], kernels=["tuned"], resume=True, **ONE_CASE)
    (first,) = kernelmark.benchmark(request)
    monkeypatch.setattr(journal, "digest_of_file", lambda path: "edited")
    assert kernelmark.benchmark(request)[0].run_id != first.run_id


def test_one_runs_rows_never_come_from_two_versions():
    write(helper="", mine=kernel("mine", "import helper"))
    with closing(Worker(Request(load=["mine.py"]))) as worker:
        worker.connect()
        worker.close()
        write(helper="EDITED = True")
        worker.connect()
        with pytest.raises(UsageError, match="the module helper changed during the run"):
            worker.code()


def test_a_winner_goes_stale_with_its_code_and_is_named(monkeypatch):
    monkeypatch.setattr(Worker, "measure_peaks", lambda worker: None)
    write(tree__helper="", tree__mine=kernel("mine", set_up="import helper", options="space={'tile': [1, 2]}"))
    case = {"suite": "conformance", "case": "rows=16", "kernels": ["mine"]}
    tune(Request(load=["tree/mine.py"], config={"tile": [1]}, **case))
    (path,) = Path("reports/tuned").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"config": {"tile": 2}}))

    shutil.move("tree", "clone")
    request = Request(load=["clone/mine.py"], **case)
    (row,) = kernelmark.benchmark(request)
    assert (row.config, row.flags, row.message) == ({"tile": 2}, ["tuned"], None)
    write(clone__helper="CHANGED = True")
    (row,) = kernelmark.benchmark(request)
    assert (row.config, row.flags) == ({"tile": 1}, ["stale-winner"])
    assert f"{path.name} is stale: the module helper changed" in row.message
    # In `ab` the code differs on purpose, and both sides keep the winner.
    assert [row.config for row in ab(request, Interpreter(), Interpreter())] == [{"tile": 2}] * 2


def test_the_working_directory_does_not_hide_the_packages_that_ab_compares():
    write(project="FACTOR = 1", old__project="FACTOR = 1", new__project="FACTOR = 2")
    write(bench__mine=kernel("mine", "import project", factor="project.FACTOR"))
    sides = (Interpreter(environment={"PYTHONPATH": folder}) for folder in ("old", "new"))
    rows = ab(Request(load=["bench/mine.py"], kernels=["mine"], **ONE_CASE), *sides)
    assert [row.status for row in rows] == ["checked", "wrong"]


@pytest.mark.parametrize(("name", "module"), [("mine", "imported"), ("tuned", "__main__")])
def test_a_kernel_registered_in_the_calling_process_is_refused(name, module, monkeypatch):
    monkeypatch.setattr(registry, "KERNELS", {})
    set_up = kernelmark.kernel("gram", name=name)(lambda case: None)
    set_up.__module__ = module
    with pytest.raises(UsageError, match=rf"{name} is registered in this process.*load="):
        kernelmark.benchmark(Request(**ONE_CASE))


def test_a_script_that_loads_itself_needs_a_main_guard():
    write(script=kernel("mine") + "\nkernelmark.benchmark(kernelmark.Request(load=[__file__]))")
    with pytest.raises(UsageError, match="can't start a run as it loads"):
        checked("script.py")
