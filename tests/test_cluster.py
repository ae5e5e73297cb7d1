"""`--scheduler`, on a real Dask cluster that can reach nothing but loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kernelmark.results.read import read_results

UNSHARE = ["unshare", "--map-root-user", "--net"]


@pytest.fixture
def isolated():
    if not os.environ.get("CI") and (not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode):
        pytest.skip("needs a network namespace")
    return lambda *command: subprocess.run([*UNSHARE, sys.executable, *command], capture_output=True, text=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a network namespace")
def test_a_sweep_survives_the_loss_of_a_worker(isolated, kernels, pausing_kernels, tmp_path):
    file = pausing_kernels(f"""
        @kernelmark.kernel("gram", space={{"ms": [8, 4, 1, 6]}})
        def mine(case, ms):
            open("worked", "w").close()
            if case.rows == 3 and not os.path.exists({str(tmp_path / "killed")!r}):
                open({str(tmp_path / "killed")!r}, "w").close()
                os.kill(os.getppid(), 9)
            return lambda x: pause(ms) or x @ x.T
    """)
    tune = ["tune", "--set", "rows=1", "--load", file, "--exhaustive", "--out", "tuning"]
    run = ["run", "--set", "rows=1,2,3,4,5", "--kernel", "mine", "--baseline", "plain", "--load", file]
    # The workers' own folders, where they look for modules, hold another version of this file's neighbour.
    for folder, factor in ((".", 1), ("first", 2), ("second", 2)):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "helper.py").write_text(f"FACTOR = {factor}")
    Path("bench").mkdir()
    source = '@kernelmark.kernel("gram")\ndef mine(case):\n    import helper\n    return lambda x: x @ x.T'
    other = ["run", "--suite", "conformance", "--case", "rows=16", "--load", kernels(source, "bench/other.py")]
    source = '@kernelmark.workload(inputs={"x": "n"}, sizes={"n": [4, 8]})\ndef double(x):\n    return 2 * x'
    own_workload = ["run", "--load", kernels(source, "bench/own.py"), "--out", "own"]
    commands = [(tune, 0), ([*other, "--out", "other"], 2), (run, 0), (own_workload, 0)]
    done = isolated(Path(__file__).with_name("loopback_cluster.py"), json.dumps(commands))
    assert done.returncode == 0, done.stderr[-4000:]
    assert "a Dask worker lacks your version of the module helper" in done.stderr
    assert not list(Path("other").rglob("*.parquet"))
    assert Path("survivors").read_text() == "1"
    assert Path("first/worked").exists()
    assert Path("second/worked").exists()

    tuning, printed = (json.loads(Path(name).read_text()) for name in ("0.json", "2.json"))
    assert [row["config"] for row in tuning if "winner" in row["flags"]] == [{"ms": 1}]
    assert [(r["params"]["rows"], r["kernel"], r["status"]) for r in printed] == [
        (rows, kernel, "ok") for rows in range(1, 6) for kernel in ("plain", "mine")
    ]
    assert [row["config"]["ms"] for row in printed[1::2]] == [1, 1, 8, 8, 8]  # two rows borrow the winner of one
    assert len(read_results(Path("reports/runs"))) == 10
    assert sorted((row.params["n"], row.status) for row in read_results(Path("own"))) == [(4, "ok"), (8, "ok")]
