"""`@kernelmark.workload`, through the commands."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelmark
from kernelmark.errors import UsageError
from kernelmark.operations.conformance import conformance_suite
from kernelmark.run.backend_choice import choose_backend

LOOKUP = """
    from kernelmark import Input

    @kernelmark.workload(
        inputs={
            "table": "vocab 2*width",
            "ids": Input("tokens", indices="vocab"),
            "keep": Input("tokens 1", dtype="bool"),
            "gain": Input("2*width", dtype="float8_e4m3fn", values="positive"),
            "shift": 0.5,
        },
        sizes={"tokens": [8, 32], "vocab": 50, "width": 8},
        flops=lambda case: 6 * case.tokens * case.width,
    )
    def lookup(table, ids, keep, gain, shift):
        return (table[ids] * gain.astype(table.dtype) + shift) * keep / np.sqrt(2)

    @kernelmark.kernel("lookup", space={"tile": [8, 4]})
    def tiled(case, tile):
        def run(table, ids, keep, gain, shift):
            out = np.zeros((case.tokens, 2 * case.width), table.dtype)
            for start in range(0, case.tokens - tile + 1, tile):  # it forgets the tail
                part = slice(start, start + tile)
                out[part] = (table[ids[part]] * gain.astype(np.float32) + shift) * keep[part] * 0.5**0.5
            return out
        return run
"""


def test_a_declared_workload_is_run_on_its_default_cases(cli, kernels):
    arguments = ["--load", kernels(LOOKUP), "--format", "json"]
    rows = cli("run", *arguments, "--set", "dtype=float16", "--set", "shift=-2").rows
    assert [(row["kernel"], row["params"]["tokens"], row["status"]) for row in rows] == [
        (kernel, tokens, "ok") for tokens in (8, 32) for kernel in ("reference", "tiled")
    ]
    assert rows[1]["case"] == "tokens=8,vocab=50,width=8,shift=-2.0,dtype=float16"
    assert (rows[1]["baseline"], rows[1]["flops"]) == ("reference", 6 * 8 * 8)
    assert rows[1]["bytes"] == 50 * 16 * 2 + 8 * 4 + 8 + 16 + 8 * 16 * 2
    assert rows[1]["rel_error"] < rows[1]["error_limit"] < 0.01
    assert cli("list", *arguments).rows[-1]["suites"]["quick"] == 2


def test_its_conformance_suite_finds_a_forgotten_tail_and_names_the_axis(cli, kernels):
    rows = cli("run", "--load", kernels(LOOKUP), "--suite", "conformance", "--format", "json", status=1).rows
    assert {row["status"] for row in rows if row["kernel"] == "reference"} <= {"checked", "unsupported"}
    wrong = {row["params"]["tokens"]: row["message"] for row in rows if row["status"] == "wrong"}
    assert {15, 17, 19} <= wrong.keys()
    assert 8 not in wrong
    assert "token 1" in wrong[19]


def test_it_can_be_tuned_compared_and_given_a_suite_file(cli, kernels):
    Path("suite.toml").write_text("[[lookup]]\ntokens = 16\n")
    arguments = ["--load", kernels(LOOKUP), "--suite", "suite.toml", "--kernel", "tiled", "--format", "json"]
    assert any("winner" in row["flags"] for row in cli("tune", *arguments).rows)
    (change,) = cli("ab", *arguments, "--processes", 2, "--after-env", "A=1").rows
    assert (change["after"]["status"], "tuned" in change["after"]["flags"]) == ("ok", True)


def test_each_case_becomes_a_test(kernels):
    Path("test_mine.py").write_text(
        f"import kernelmark\ntest_lookup = kernelmark.as_tests(kernelmark.Request(load=[{kernels(LOOKUP)!r}], "
        "set={'tokens': [8, 9, 16], 'shift': [1.0]}))"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "test_mine.py"], capture_output=True, text=True)
    assert "1 failed, 2 passed" in done.stdout
    assert "FAILED test_mine.py::test_lookup[lookup-tokens=9," in done.stdout


def test_a_reference_that_fails_or_does_not_fit_costs_only_its_case(kernels):
    file = kernels("""
        @kernelmark.workload(inputs={"x": "n n"}, sizes={"n": [4, 5, 6, 10**6]})
        def halves(x):
            if len(x) == 6:
                raise kernelmark.Unsupported("not six")
            return x.reshape(2, -1) * 2
    """)
    rows = kernelmark.benchmark(kernelmark.Request(load=[file]))
    assert [row.status for row in rows] == ["ok", "error", "unsupported", "oom"]
    assert "cannot reshape" in rows[1].message
    assert "mine.py:9" in rows[1].message
    assert "smaller sizes" in rows[3].message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ('inputs={"x": "rows"}', "needs the size 'rows'"),
        ('inputs={"x": "col"}, sizes={"cols": 4}', "did you mean 'cols'"),
        ('inputs={"y": "4"}', "'y'"),
        ('inputs={"x": "name"}, sizes={"name": 4}', "can't have a size or a scalar named 'name'"),
        ('inputs={"x": "4"}, name="gram"', "already a workload named 'gram'"),
        ('inputs={"x": kernelmark.Input("4", dtype="flaot32")}', "did you mean 'float32'"),
        ('inputs={"x": "4"}, backend="wgpu"', "numpy, torch or jax"),
        ('inputs={"x": "n"}, sizes={"n": []}', "no values"),
        ('inputs={"x": "n"}, sizes={"n": 2.5}', "whole number"),
    ],
)
def test_a_mistaken_declaration_is_named(kernels, arguments, cause):
    file = kernels(f"@kernelmark.workload({arguments})\ndef mine(x): return 2 * x")
    with pytest.raises(UsageError, match=cause):
        kernelmark.benchmark(kernelmark.Request(load=[file], backend="numpy"))


def test_a_kernel_that_is_not_a_set_up_is_named(kernels):
    file = kernels(
        LOOKUP
        + """
    @kernelmark.kernel("lookup")
    def direct(table, ids, keep, gain, shift): ...
"""
    )
    with pytest.raises(UsageError, match=r"direct takes the inputs.*takes the case"):
        kernelmark.benchmark(kernelmark.Request(load=[file]))


@given(st.dictionaries(st.sampled_from("abcd"), st.integers(1, 10**5), min_size=1))
def test_every_axis_meets_one_an_odd_size_and_both_sides_of_a_power_of_two(sizes):
    suite = conformance_suite(sizes)
    for name in sizes:
        found = {case[name] for case in suite}
        assert 1 in found
        assert any({2**power - 1, 2**power + 1} <= found for power in range(4, 13))
    assert {case.get("dtype") for case in suite} == {None, "float32", "float16", "bfloat16"}


@pytest.mark.parametrize(
    ("source", "backend"),
    [
        ("", "numpy"),
        ("kernelmark.workload(inputs={})\nkernel('w', backend='wgpu')", "wgpu"),
        ("kernelmark.workload(backend='jax')", "jax-tpu"),
        ("kernel('gram')\nkernel('gram', backend='ort')", "numpy"),
        ("kernel('gram', backend='torch')", "torch-"),
        ("class ModelNew: oops(", "torch-"),
    ],
)
def test_the_files_settle_the_backend(source, backend):
    assert choose_backend({"mine.py": source}).startswith(backend)


def test_files_for_two_backends_need_a_choice():
    with pytest.raises(UsageError, match="ort and wgpu; choose one"):
        choose_backend({"a.py": "kernel('gram', backend='ort')", "b.py": "kernel('gram', backend='wgpu')"})


WITH_A_TABLE = """
    TABLE = np.linspace(1, 2, 64, dtype=np.float32)

    @kernelmark.workload(inputs={"x": "n"}, sizes={"n": 16})
    def with_table(x):
        return 2 * x, TABLE[: len(x)]

    @kernelmark.kernel("with_table")
    def sliced(case):
        return lambda x: (x + x, TABLE[: case.n])

    @kernelmark.kernel("with_table")
    def accumulating(case):
        out = np.zeros(case.n, np.float32)
        return lambda x: (np.add(0 * out, x + x, out=out), TABLE[: case.n])  # right until `out` is poisoned
"""


def test_a_table_that_is_returned_is_not_poisoned_but_a_kernel_s_buffer_is(cli, kernels):
    rows = cli("run", "--load", kernels(WITH_A_TABLE), "--format", "json", status=1).rows
    assert {row["kernel"]: row["status"] for row in rows} == {
        "reference": "ok",
        "sliced": "ok",
        "accumulating": "wrong",
    }
