"""The command line, end to end."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from kernelmark_wgpu import adapter

SMALL = ["decay-attention", "--set=time=9", "--set=latent=16", "--set=embd=4"]

SABOTAGED = """
import os
import kernelmark
from kernelmark_wgpu.decay import fused

@kernelmark.kernel("decay-attention", backend="wgpu", space={"fate": ["fine", "crash", "invalid", "wrong"]})
def risky(case, backend, fate):
    def bind(q, v, decay):
        if fate == "crash":
            os.abort()
        if fate == "invalid":
            backend.dispatch("this is not WGSL", [q], (1,))
        values = backend.empty(v.shape) if fate == "wrong" else v
        return fused(case, backend, splits=1, tile=4, lanes=1, patch=1, rows=1).bind(q, values, decay)

    return kernelmark.Plan(bind=bind)
"""


def test_a_software_adapter_is_only_checked_unless_asked_for(command, backend):
    if adapter.candidates(backend.adapters, software=False):
        pytest.skip("this machine has a GPU")
    done = command("run", *SMALL)
    rows = {row["kernel"]: row for row in done.rows}
    assert done.returncode == 0
    assert "not timed" in done.stderr.splitlines()[0]
    assert [rows["fused"][column] for column in ("status", "device_kind", "median_ns")] == ["checked", "cpu", None]
    if not find_spec("onnxruntime_ep_webgpu"):
        assert rows["onnxruntime-ep-webgpu"]["status"] == "unsupported"
        assert "KERNELMARK_WITH" in rows["onnxruntime-ep-webgpu"]["message"]


def test_a_timed_row_has_every_column_of_the_original_benchmark(command, backend):
    kind = backend.device.kind
    unfused, fused = command("run", *SMALL, f"--device={kind}", "--kernel=unfused", "--kernel=fused").rows
    assert (fused["status"], fused["device_kind"], fused["baseline"]) == ("ok", kind, "unfused")
    assert fused["driver"] == backend.device.driver
    for column in ("median_ns", "speedup", "tokens", "max_error", "rmse", "memory_warm_bytes", "warmup_calls"):
        assert unfused[column] > 0
        assert fused[column] > 0
    assert fused["memory_end_bytes"] == fused["memory_warm_bytes"]


def test_tuning_survives_configurations_that_crash_or_are_wrong(command, backend, tmp_path):
    (tmp_path / "risky.py").write_text(SABOTAGED)
    device = f"--device={backend.device.kind}"
    done = command("tune", *SMALL, device, "--kernel=risky", f"--load={tmp_path / 'risky.py'}", "--exhaustive")
    trials = {row["config"]["fate"]: row["status"] for row in done.rows if row["stage"] == "trial"}
    assert trials == {"fine": "ok", "crash": "crashed", "invalid": "error", "wrong": "wrong"}
    assert [row["config"]["fate"] for row in done.rows if "winner" in row["flags"]] == ["fine"]
    assert done.returncode == 0


def test_the_manual_s_kernel_is_right(command, tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "wgpu.md").read_text()
    (tmp_path / "mine.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    done = command("run", f"--load={tmp_path / 'mine.py'}", "--kernel=mine", "--set=rows=37", "--set=cols=5")
    assert [row["status"] for row in done.rows] in (["checked"], ["ok"])
