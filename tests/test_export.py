"""The exported file: which configurations it holds, which it picks, and that it never picks an illegal one."""

import itertools
import math
import runpy
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelmark
from kernelmark.errors import UsageError
from kernelmark.registry import Kernel
from kernelmark.run.worker.legality.rules import compiled, rule_for
from kernelmark.tune import export, selection
from kernelmark.tune.legality import odd_case, probes
from kernelmark.workloads import Gram
from kernelmark.workloads.shapes import shape_of

MEASURED = [Gram(rows=rows, cols=cols) for rows in (128, 256, 1024) for cols in (64, 512)]
AROUND = [*MEASURED, *probes(MEASURED)]
UNSEEN = [
    Gram(rows=rows, cols=cols, **rest)
    for rows in (1, 17, 63, 64, 65, 100, 192, 250, 255, 320, 448, 777, 1000, 5000, 8192)
    for cols in (1, 30, 64, 96, 333, 4096)
    for rest in ({}, {"dtype": "float16"}, {"batch": 3})
]


@cache
def tiles(size, block):
    return size // block


# Hooks whose arithmetic can be followed, so that their rule allows every legal shape of the measured kind.
FOLLOWED = {
    "larger": lambda case, block: block > case.rows,
    "divides": lambda case, block: case.rows % block and f"{block} must divide {case.rows}",
    "both": lambda case, block: block > min(case.rows, case.cols) or case.cols % 8,
    "a hole": lambda case: case.rows == 777,
    "a property": lambda case, block: math.prod(case.input_shape) * case.item_size > 2**22,
    "ceiling": lambda case, block: math.ceil(case.rows / block) > 8 or -(-case.cols // block) > 8,
    "power of two": lambda case: case.rows & (case.rows - 1),
    "a divisor": lambda case: 1024 % (case.rows - 17) > 500,
    "by params": lambda case, block: divmod(case.params["rows"], block)[1],
    "a type": lambda case: not isinstance(case.rows, int) or not isinstance(case, Gram) or case.batch is not None,
    "dtype": lambda case: case.dtype == "float16",
}
OPAQUE = {
    "numpy": lambda case, block: bool(np.log2(case.rows) > 9),
    "bits": lambda case: case.rows.bit_length() > 9,
    "text": lambda case: "7" in str(case.rows) or "3" in case.name,
    "a set": lambda case: case.rows in {100, 255},
    "a cache": lambda case, block: tiles(case.rows, block) > 4,
    "a range": lambda case, block: block not in range(case.rows),
    "vars": lambda case: vars(case)["rows"] % 3 == 0,
    "exact type": lambda case: type(case.rows) is int and case.rows % 2,
}


def rule_of(cases=AROUND, **hooks):
    kernel = Kernel(name="", workload="gram", backend="", set_up=lambda case, block: None, **hooks)
    return compiled(rule_for(kernel, None, {"block": 64}, [], cases)), kernel


@pytest.mark.parametrize("name", [*FOLLOWED, *OPAQUE])
def test_a_rule_never_allows_what_the_hook_refuses(name):
    allows, kernel = rule_of(illegal=(FOLLOWED | OPAQUE)[name])
    for case in UNSEEN:
        try:
            legal = not kernel.ask(kernel.illegal, case, None, {"block": 64})
        except ZeroDivisionError:
            legal = False
        allowed = allows(shape_of(case.params))
        assert legal or not allowed, case.name
        if name in FOLLOWED and case.dtype == "float32" and case.batch is None:
            assert allowed == legal, case.name


def test_a_rule_follows_an_axis_that_depends_on_the_case():
    allows, _ = rule_of(space={"block": lambda case: [size for size in (32, 64, 128, 256) if case.rows % size == 0]})
    assert [allows(shape_of(case.params)) for case in UNSEEN] == [case.rows % 64 == 0 for case in UNSEEN]


def test_a_rule_sees_through_what_a_case_has_worked_out_already():
    @dataclass(frozen=True, kw_only=True)
    class Remembers(Gram):
        def __post_init__(self):
            super().__post_init__()
            object.__setattr__(self, "stored", self.rows)

        @cached_property
        def cached(self):
            return self.rows

    cases, rare = [Remembers(**case.params) for case in AROUND], shape_of(Gram(rows=777, cols=64).params)
    assert not rule_of(cases, illegal=lambda case: case.cached == 777)[0](rare)
    assert not rule_of(cases, illegal=lambda case: case.stored == 777)[0](rare)


tables = st.lists(
    st.dictionaries(st.sampled_from("abcdef"), st.sampled_from([1, 1.02, 1.04, 2]), min_size=1), min_size=1
)


@given(tables, st.sampled_from([0, 50_000]))
def test_the_fewest_configurations_serve_every_shape(table, most_subsets):
    table = [{key: time / min(row.values()) for key, time in row.items()} for row in table]

    def serve(keys):
        return all(any(row.get(key, 9) <= 1.03 for key in keys) for row in table)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "_MOST_SUBSETS", most_subsets)
        chosen = selection.fewest(table)
    assert serve(chosen)
    assert not most_subsets or not any(map(serve, itertools.combinations("abcdef", len(chosen) - 1)))


def test_the_file_takes_any_names_and_needs_only_python():
    odd = 'a "$b\n'
    cases = [SimpleNamespace(params={odd: size, "shape": [1, 2], "seed": 0}) for size in (10, 1000)]
    choices = [
        export.Choice({"tile": "small"}, "True", [1.0, 3.0], spare=False),
        export.Choice({"tile": "large"}, f"shape[{odd!r}] % 2 == 0", [2.0, 1.0], spare=False),
    ]
    subject = SimpleNamespace(workload='"""', kernel="\nraise", backend="$tables", device="\\")
    chosen = export.Selection(subject=subject, cases=cases, choices=choices, best_single={}, best_single_slowdowns=[])
    export.write(chosen, Path("picker.py"))
    subprocess.run([sys.executable, "-I", "-S", "picker.py"], check=True)

    pick = runpy.run_path("picker.py")["pick"]
    picked = [pick(**{odd: size})["tile"] for size in (10, 40, np.int64(400), 401, 4000)]
    assert picked == ["small", "small", "large", "small", "large"]
    assert pick(**{odd: 1000, "shape": [1, 2]}) == {"tile": "large"}
    for wrong in ({}, {odd: 1, "other": 1}, {odd: 1.5}):
        with pytest.raises(TypeError):
            pick(**wrong)


def test_the_odd_case_is_one_on_which_the_baseline_passes(monkeypatch):
    baseline = SimpleNamespace(name="plain", baseline=True, workload="gram")
    supervisor = SimpleNamespace(
        worker=SimpleNamespace(fetch_info=lambda: SimpleNamespace(kernels=[baseline])),
        measure=lambda case, *_: [SimpleNamespace(fault=case.rows % 2)],
    )
    monkeypatch.setattr("kernelmark.tune.legality.configure", lambda *_: [baseline])
    assert odd_case(supervisor, MEASURED[::-1]) == Gram(rows=128, cols=65)


# Each configuration pauses for as long as its block is from the rows. 16 declines odd rows, and doesn't declare it.
BLOCKS = """
    def illegal(case, block):
        return block == 64 and case.rows % 64 or block == 1 and case.rows < 5

    @kernelmark.kernel("gram", space={"block": [16, 64, 1, 2]}, illegal=illegal)
    def mine(case, block):
        if block == 16 and case.rows % 2:
            raise kernelmark.Unsupported("odd")
        ms = 2 if block == case.rows else 40 if block == 2 else 10
        return lambda x: pause(ms) or x @ x.T
"""


def test_tune_exports_a_file_that_keeps_to_what_is_legal(cli, pausing_kernels):
    done = cli(
        "tune", "--set", "rows=16,64", "--set", "cols=8", "--load", pausing_kernels(BLOCKS), "--export", "out/picker.py"
    )
    assert "2 configurations keep every shape within 3%" in done.stdout
    assert "Best single configuration: block=16" in done.stdout
    assert "unsupported on rows=17" in " ".join(done.stderr.split())
    pick = runpy.run_path("out/picker.py")["pick"]
    assert [pick(rows=rows)["block"] for rows in (16, 64, 128, 17, 63, 3)] == [16, 64, 64, 1, 1, 2]


def test_an_export_replaces_only_an_export(kernels):
    request = kernelmark.Request(load=[kernels(BLOCKS)])
    for name, message in [("mine.py", "not an earlier export"), ("x.json", "ends in .py"), ("mine.py/x.py", "write")]:
        with pytest.raises(UsageError, match=message):
            kernelmark.tune(request, export=name)
    with pytest.raises(UsageError, match="one workload"):
        kernelmark.tune(kernelmark.Request(kernels=["tuned"]), export="picker.py")
