"""The command line, as a user runs it."""

import json
import os
import subprocess
import sys

import pytest

UNEQUAL = "--set mask=block-sparse --set batch=2 --set q_len=1 --set kv_len=3 --set kv_lens=3:2"

OWN_MODEL = '''
import onnx.parser

import kernelmark
from kernelmark_ort.binding import plan

MODEL = """<ir_version: 10, opset_import: ["": 21]>
gram (float[rows, cols] x) => (float[rows, rows] y) { y = Gemm <transB = 1> (x, x) }"""


@kernelmark.kernel("gram", backend="ort")
def gemm(case, backend):
    return plan(onnx.parser.parse_model(MODEL), case, backend)
'''


@pytest.fixture
def run(tmp_path):
    def command(arguments):
        line = [sys.executable, "-m", "kernelmark", "run", "--backend=ort", "--format=json", *arguments.split()]
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "KERNELMARK_TUNED": str(tmp_path)}
        done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        return done.returncode, json.loads(done.stdout or "[]"), done.stderr

    return command


def test_the_upstream_fault_is_caught(run):
    status, rows, _ = run(f"attention --kernel ort-sparse --kernel block-gather {UNEQUAL}")
    assert {row["kernel"]: row["status"] for row in rows} == {"ort-sparse": "wrong", "block-gather": "ok"}
    assert status == 1


def test_conformance_passes_with_only_the_known_faults(run):
    status, rows, messages = run("--suite conformance")
    assert status == 0
    assert "Running on the CPU" in messages.splitlines()[0]
    assert {row["device_kind"] for row in rows} == {"cpu"}
    faults = {(r["kernel"], r["status"], *r["flags"]) for r in rows if r["status"] not in ("checked", "unsupported")}
    assert faults == {(name, "wrong", "known-fault") for name in ("ort-sparse", "onnx-attention")}
    baselines = [r for r in rows if r["kernel"] in ("plain", "unfused") and r["params"]["dtype"] != "bfloat16"]
    for row in baselines:
        beyond_onnx = row["params"].get("backward") or row["params"].get("lse")
        assert row["status"] == ("unsupported" if beyond_onnx else "checked")
    assert len({row["workload"] for row in baselines}) == 4


def test_a_missing_gpu_is_bad_usage(run):
    status, rows, messages = run("--device cuda")
    assert (status, rows) == (2, [])
    assert "--device cuda" in messages


def test_a_users_own_model(run, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_MODEL)
    status, rows, _ = run("--load mine.py --kernel gemm --set rows=24")
    assert (status, [row["status"] for row in rows]) == (0, ["ok"])
