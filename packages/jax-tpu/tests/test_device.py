from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax._src import hardware_utils

import kernelmark_tpu
from kernelmark.backend import Settings
from kernelmark.errors import Unsupported, UsageError
from kernelmark.workloads import Attention, DecayAttention, Gram, NewtonSchulz
from kernelmark.workloads.tensor import Tensor
from kernelmark_tpu import hosts, pci
from kernelmark_tpu.device import Jax
from kernelmark_tpu.mesh import default_shape, make_mesh
from kernelmark_tpu.xla import xla


@pytest.mark.parametrize(
    "case",
    [
        Gram(rows=33, cols=70, batch=3, dtype="bfloat16"),
        NewtonSchulz(rows=65, cols=40),
        NewtonSchulz(rows=128, cols=128, dtype="bfloat16"),
        NewtonSchulz(rows=260, cols=260, dtype="float16"),
        DecayAttention(time=33, latent=70, embd=20, batch=2, heads=4, value_heads=1),
        Attention(batch=2, kv_heads=2, q_len=7, kv_len=75, kv_lens=(75, 18), mask="causal", rotary="half"),
        Attention(q_len=24, kv_len=9, mask="causal"),
    ],
    ids=lambda case: case.workload,
)
def test_xla_on_inputs_laid_over_a_mesh(backend, parity, monkeypatch, case):
    monkeypatch.setattr(backend, "mesh", make_mesh(backend.devices))
    assert parity(case, xla(case, backend)).problem is None


def test_inputs_are_made_shard_by_shard(backend, monkeypatch):
    monkeypatch.setattr(backend, "mesh", make_mesh(backend.devices))
    tensor = Tensor("q", (2, 8, 5, 3), "bfloat16", (0, 0))
    array = backend.upload(tensor)
    assert "values" not in vars(tensor)
    assert {shard.data.shape for shard in array.addressable_shards} == {(1, 2, 5, 3)}
    values, dtype = backend.download(array)
    assert dtype == "bfloat16"
    assert np.array_equal(values, tensor.values)


def test_refill_uploads_only_what_has_changed(backend):
    (first,), (second,) = Gram().inputs(0), Gram().inputs(1)
    array = backend.upload(first)
    assert backend.refill(array, first) is array
    assert np.array_equal(backend.refill(array, second), second.values)
    array.delete()
    assert not backend.holds(array, first)
    assert np.array_equal(backend.refill(array, first), first.values)


def test_poison_takes_an_outputs_memory_but_never_an_inputs(backend):
    given = backend.upload(Gram().inputs(0)[0])
    output = given + 1
    backend.download(output)
    for array in (given, output):
        backend.poison(array)
        backend.wait(array)
    assert (given.is_deleted(), output.is_deleted()) == (False, True)


def test_only_jax_arrays_are_outputs(backend):
    with pytest.raises(TypeError, match="not ndarray"):
        backend.download(np.zeros(3))


def test_xlas_allocation_failure_is_out_of_memory(backend):
    with pytest.raises(jax.errors.JaxRuntimeError) as caught:
        jax.numpy.zeros((2**25, 2**25)).block_until_ready()
    assert backend.is_out_of_memory(caught.value)
    assert not backend.is_out_of_memory(ValueError("shapes differ"))


@pytest.mark.parametrize("settings", [{"device": "tpu"}, {"device": "tpu:0"}, {"device": "cuda"}, {"timer": "device"}])
def test_what_is_missing_is_an_error(backend, settings):
    with pytest.raises(UsageError):
        Jax(Settings(**settings))


@pytest.mark.parametrize("case", [Gram(layout="transposed"), Attention(layout="packed")], ids=["transposed", "packed"])
def test_a_strided_case_is_declined_and_not_run_contiguous(backend, case):
    with pytest.raises(Unsupported, match="no strides"):
        backend.admit(case)


def test_default_meshes():
    assert [default_shape(n) for n in (1, 2, 3, 8)] == [(1, 1, 1), (1, 2, 1), (3, 1, 1), (4, 2, 1)]


def test_we_know_every_chip_that_jax_knows():
    assert set(hardware_utils._TPU_PCI_DEVICE_IDS) <= set(pci.TPU_CHIPS)


@pytest.mark.parametrize(("vendor", "device", "tpu"), [("1ae0", "006f", 1), ("1ae0", "0042", 0), ("8086", "006f", 0)])
def test_a_google_network_card_is_not_a_tpu(tmp_path, vendor, device, tpu):
    (slot := tmp_path / "0000:00:04.0").mkdir()
    (slot / "vendor").write_text(f"0x{vendor}\n")
    (slot / "device").write_text(f"0x{device}\n")
    assert pci.has_tpu(tmp_path) == tpu


@pytest.mark.parametrize(("peers", "joins"), [("", True), ("a,b", True), ("localhost", False)])
def test_a_tpu_host_looks_for_its_slice_unless_it_is_alone(monkeypatch, peers, joins):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda: calls.append(None))
    monkeypatch.setattr(hosts, "os", SimpleNamespace(environ={"TPU_WORKER_HOSTNAMES": peers}))
    hosts.join(on_tpu=True)
    assert len(calls) == joins


def test_off_a_tpu_no_cluster_is_looked_for(monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **__: pytest.fail("looked for a cluster"))
    assert hosts.join(on_tpu=False) == 1
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "127.0.0.1:1")
    with pytest.raises(UsageError, match="JAX_NUM_PROCESSES"):
        hosts.join(on_tpu=False)
    assert pci.has_tpu() or kernelmark_tpu.ECOSYSTEM.environment["TPU_SKIP_MDS_QUERY"] == "1"


@pytest.mark.parametrize(("workers", "leader"), [([2, 0, 1], 1), ([1, 0, 0], 1), ([0, 1, 2], 0)])
def test_worker_0_leads_whatever_its_process_index(monkeypatch, workers, leader):
    """`workers` holds each process's worker id, by process index."""
    monkeypatch.setattr(jax, "process_count", lambda: 3)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(hosts, "process_allgather", lambda own: np.column_stack([workers, range(3)]))
    for index, worker in enumerate(workers):
        monkeypatch.setattr(jax, "process_index", lambda index=index: index)
        monkeypatch.setattr(hosts, "global_state", SimpleNamespace(process_id=worker))
        assert hosts.find_place() == (worker, 0, index == leader)


@pytest.mark.parametrize("leads", [True, False])
def test_only_the_leader_is_the_source_of_what_hosts_agree_on(monkeypatch, leads):
    sources = []
    monkeypatch.setattr(hosts, "broadcast_one_to_all", lambda value, is_source: sources.append(is_source) or value)
    assert hosts.from_leader({"ns": 1.5}, leads) == {"ns": 1.5}
    assert sources == [leads, leads]
