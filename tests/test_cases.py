"""From suites, suite files, `--set` and `--case` to cases."""

from pathlib import Path

import pytest

from kernelmark import Request
from kernelmark.errors import UsageError
from kernelmark.run.plan.cases import select
from kernelmark.workloads import WORKLOADS, Attention, Gram


def cases(**options):
    return [task.case for task in select(Request(**options), WORKLOADS, WORKLOADS, ["quick"])]


def from_file(content):
    Path("mine.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return cases(suite="mine.toml")


def test_set_makes_the_product_of_its_values():
    found = cases(workloads=["gram"], set={"rows": ["8", "16", "8"], "dtype": ["float16", "float32"]})
    assert found == [Gram(rows=rows, dtype=dtype) for rows in (8, 16) for dtype in ("float16", "float32")]


def test_set_alone_finds_the_workloads_that_have_its_parameters():
    assert {case.workload for case in cases(set={"rows": [8]})} == {"gram", "newton-schulz"}


def test_set_overrides_a_suite_and_the_defaults_that_follow():
    assert {(case.heads, case.kv_heads, case.q_len) for case in cases(suite="sdpa", set={"heads": [2]})} == {
        (2, 2, 1),
        (2, 2, 2048),
    }


def test_case_matches_whole_parameters():
    assert {case.q_len for case in cases(suite="sparse-prompt", case="q_len=16")} == {16}
    assert {case.q_len for case in cases(suite="sparse-prompt", case="*q_len=1*")} == {16, 128, 1024}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"suite": "quik"}, "did you mean 'quick'"),
        ({"suite": "muon", "workloads": ["attention"]}, "no case of attention"),
        ({"set": {"row": [8]}}, "did you mean 'rows'"),
        ({"set": {"mask": ["casual"]}}, "did you mean 'causal'"),
        ({"set": {"window": [8]}}, "only with mask=window"),
        ({"set": {"rows": ["many"]}}, "rows must be a number"),
        ({"set": {"rows": range(1, 999), "cols": range(1, 999)}}, "limit is 100,000"),
        ({"case": "rows=7"}, "matches no case"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(UsageError, match=cause):
        cases(**options)


@pytest.mark.parametrize(
    "content",
    [
        "[[gram]]\nrows = [8, 1024]\n",
        b"\xef\xbb\xbf[[gram]]\r\nrows = [8, 1_024]\r\n",
        "# mine\n[gram]\nrows = ['8', 1024.0]",
        "[[gram]]\nrows = 8\n[[gram]]\nrows = 1024\ncols = 256\n[[gram]]\nrows = 8\n",
    ],
)
def test_suite_files_as_people_write_them(content):
    assert from_file(content) == [Gram(rows=8), Gram(rows=1024)]


@pytest.mark.parametrize("value", ["[3, 2]", "'3:2'", "[[3, 2]]"])
def test_key_lengths_are_one_value(value):
    assert from_file(f"[[attention]]\nbatch = 2\nkv_lens = {value}") == [Attention(batch=2, kv_lens=(3, 2))]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no cases"),
        ("[[gram]]\nrows = ", "Invalid value"),
        ("[[gram]]\ndtype = float16", "line 2"),
        ("rows = 8", "under a workload's heading"),
        ("[[grams]]", "did you mean 'gram'"),
        ("[[gram]]\nrow = 8", "did you mean 'rows'"),
        ("[[gram]]\nrows = []", "no values"),
        ("[[gram]]\nrows = true", "must be a number"),
        ("[[gram]]".encode("utf-16"), "utf-8"),
    ],
)
def test_a_broken_suite_file_is_named_with_the_cause(content, cause):
    with pytest.raises(UsageError, match=rf"^mine\.toml: .*{cause}"):
        from_file(content)


def test_a_case_pattern_spells_a_boolean_as_set_does(cli):
    arguments = ("attention", "--suite", "conformance-backward", "--case", "lse=true", "--format", "json")
    rows = cli("run", *arguments).rows
    assert {(row["params"]["lse"], row["status"]) for row in rows} == {(True, "unsupported")}
