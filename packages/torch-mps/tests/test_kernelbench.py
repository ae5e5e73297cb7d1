"""Files in KernelBench's format."""

import ast
import subprocess
import sys

import pytest

from kernelmark import fast_p
from kernelmark.operations.kernelbench_files import problem_for, sizes
from kernelmark.results.read import read_results

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self, features, shape):
        super().__init__()
        self.linear = torch.nn.Linear(features, features)
        self.shift = torch.nn.Parameter(torch.randn(shape))

    def forward(self, x, gain):
        return torch.tanh(self.linear(x) + self.shift) * gain

batch_size = 2**30
features = 4 * 4
shape = (1, features)

def get_inputs():
    return [torch.rand(batch_size, features), 2.0]

def get_init_inputs():
    return [features, shape]
"""
SOLUTION = """
import os, torch

class ModelNew(torch.nn.Module):
    def __init__(self, features, shape):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.randn(shape))  # drawn in another order
        self.linear = torch.nn.Linear(features, features)

    def forward(self, x, gain):
        return torch.tanh(torch.addmm(self.linear.bias + self.shift, x, self.linear.weight.T)) * gain
"""
SAMPLES = {
    "ok": SOLUTION,
    "wrong": SOLUTION.replace(" + self.shift", ""),
    "crashed": f"{SOLUTION}\nos.abort()",
    "error": "Here is the kernel you asked for:",
}


def test_a_folder_of_solutions_gives_fast_p(tmp_path):
    for folder in ("level1", "solutions"):
        (tmp_path / folder).mkdir()
    for name in ("7_Shifted", "8_Unsolved"):
        (tmp_path / "level1" / f"{name}.py").write_text(PROBLEM)
    for number, source in enumerate(SAMPLES.values()):
        (tmp_path / "solutions" / f"level_1_problem_7_sample_{number}_kernel.py").write_text(source)

    options = ["--load", "level1", "--load", "solutions", "--set", "batch_size=4", "--set", "features=8"]
    done = subprocess.run(
        [sys.executable, "-m", "kernelmark", "run", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1, done.stderr
    reference, *solutions = rows = read_results(tmp_path / "reports/runs")
    assert (reference.workload, reference.kernel, reference.status) == ("7_Shifted", "reference", "ok")
    assert [row.status for row in solutions] == list(SAMPLES)
    assert solutions[0].flops == 2 * 4 * 8 * 8
    assert (fast_p(rows, 0), fast_p(rows, 0.01), fast_p(rows, 100)) == (0.25, 0.25, 0)
    assert "fast_p of 4 solutions" in done.stdout


def test_only_literal_integers_are_parameters():
    source = "a = 2 * 3\nb, c = 4, -1\nd = e = 5\nf = (1, 2)\ng = a\nh = 0.5\ni = True\nj.k = 1\nm = [7, 8]"
    assert sizes(ast.parse(source)) == {"a": 6, "b": 4, "c": -1, "d": 5, "e": 5, "f": [1, 2], "m": [7, 8]}


@pytest.mark.parametrize(
    ("solution", "problem"),
    [
        ("level_2_problem_1_sample_0_kernel.py", "level2/1_Conv.py"),
        ("problem_19.py", "level1/19_ReLU.py"),
        ("19_ReLU_mine.py", "level1/19_ReLU.py"),
        ("level_3_problem_19_sample_0_kernel.py", None),
        ("mine.py", None),
    ],
)
def test_a_solutions_name_points_to_its_problem(solution, problem):
    assert problem_for(solution, ["level1/1_Matmul.py", "level1/19_ReLU.py", "level2/1_Conv.py"]) == problem
