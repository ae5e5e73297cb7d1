import json
import socket

from kernelmark.results.parquet import read_rows

SHAPE = {"batch": 2, "heads": 8, "q_len": 77, "kv_len": 141, "head_dim": 16, "mask": "causal", "logits": "negative"}
CASE = ["attention", *(f"--set={name}={value}" for name, value in SHAPE.items())]

FAULTY = """
import jax, kernelmark
from jax.experimental.pallas import pallas_call

def product(x, out):
    out[...] = x[...] @ x[...].T

shared = jax.jit(pallas_call(product, jax.ShapeDtypeStruct((16, 16), "float32"), interpret=True))
for name in ("interpreted", "again"):
    kernelmark.kernel("gram", backend="jax-tpu", name=name)(lambda case: shared)

@kernelmark.kernel("gram", backend="jax-tpu")
def donates(case):
    return jax.jit(lambda x: x @ x.T, donate_argnums=0)

@kernelmark.kernel("gram", backend="jax-tpu")
def remembers(case):
    kept = []
    return lambda x: kept[0] if kept else kept.append(x @ x.T) or kept[0]
"""


def finish(process, status=0):
    out, errors = process.communicate(timeout=240)
    assert process.returncode == status, errors
    return out, errors


def test_two_processes_write_one_correct_file(start, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    cluster = {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
    arguments = ["run", *CASE, "--config=mesh=2:2:2", "--out=runs", "--format=json"]
    processes = [start(*arguments, **cluster, JAX_PROCESS_ID=rank) for rank in "01"]
    outputs, errors = zip(*map(finish, processes), strict=True)
    printed = list(map(json.loads, outputs))
    assert "This is worker 1 of 2; worker 0 writes the results." in errors[1]
    assert ["Results:" in text for text in errors] == [True, False]

    (file,) = (tmp_path / "runs").iterdir()
    xla, splash = read_rows(file)
    assert [(row.kernel, row.status) for row in (xla, splash)] == [("xla", "ok"), ("splash", "checked")]
    assert max(xla.rel_error, splash.rel_error) < 1e-5
    assert splash.details == {"partition": "queries", "sequence_shards": 2, "padded_kv_len": 256}
    assert xla.device.endswith("8 virtual devices in 2 processes")
    assert printed[0][0]["samples_ns"] == printed[1][0]["samples_ns"] == xla.samples_ns


def test_without_a_tpu_it_says_so_and_still_catches_cheats(start, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY)
    out, errors = finish(start("run", "gram", "--set=rows=16", "--set=cols=16", "--load=faulty.py", "--format=json"), 1)
    assert errors.startswith("Running on the CPU")
    assert {row["kernel"]: (row["status"], row["device_kind"]) for row in json.loads(out)} == {
        "xla": ("ok", "cpu"),
        "interpreted": ("checked", "cpu"),
        "again": ("checked", "cpu"),
        "donates": ("wrong", "cpu"),
        "remembers": ("wrong", "cpu"),
    }


def test_the_dry_run_counts_the_published_grid(start):
    text = "".join(finish(start("tune", "--dry-run")))
    assert "3,348" in text
    assert "1,728" in text
