import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelmark.backend import Settings
from kernelmark.errors import Unsupported
from kernelmark.run.worker.buffers import Buffers, Draw
from kernelmark.workloads import WORKLOADS, Attention, DecayAttention, Gram
from kernelmark_mps.backend import open_backend


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    rows=st.integers(1, 9),
    cols=st.integers(1, 9),
    batch=st.none() | st.integers(1, 3),
    dtype=st.sampled_from(["float32", "float16", "bfloat16"]),
    layout=st.sampled_from(["contiguous", "transposed", "sliced"]),
)
def test_values_survive_the_device_and_are_refilled_in_place(backend, **params):
    case = Gram(**params)
    buffers = Buffers(backend, case)
    buffers.reallocate()
    (array,) = buffers.arrays
    address = array.data_ptr()
    buffers.fill(Draw(case, 1))
    values, dtype = backend.download(buffers.arrays[0])
    assert buffers.arrays[0].data_ptr() == address
    assert dtype == case.dtype
    np.testing.assert_array_equal(values, case.inputs(1)[0].values)


def test_a_packed_layout_is_three_views_of_one_tensor(backend):
    buffers = Buffers(backend, Attention(q_len=3, kv_len=3, layout="packed"))
    buffers.reallocate()
    assert len({array.untyped_storage().data_ptr() for array in buffers.arrays}) == 1
    assert buffers.changed() is None
    buffers.arrays[1][0, 0, 0, 0] += 1
    assert buffers.changed() == "k"


@pytest.mark.parametrize(("output", "message"), [(np.zeros(1), "ndarray"), (torch.zeros(1, device="meta"), "on meta")])
def test_an_output_from_elsewhere_is_refused(backend, output, message):
    with pytest.raises(TypeError, match=message):
        backend.download(output)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.enable_grad])
def test_an_output_is_poisoned_whatever_mode_made_it(backend, mode):
    with mode():
        output = torch.ones(4, device=backend.torch_device, requires_grad=mode is torch.enable_grad).exp()
    backend.poison(output)
    assert np.isnan(backend.download(output)[0]).all()


def test_a_failed_allocation_is_told_from_other_errors(backend):
    with pytest.raises(RuntimeError) as failure:
        torch.empty(2**55, device=backend.torch_device)
    assert backend.is_out_of_memory(failure.value)
    assert not backend.is_out_of_memory(RuntimeError("shapes cannot be multiplied"))


def test_float32_products_are_true_float32():
    torch.set_float32_matmul_precision("medium")
    open_backend(Settings(device="cpu"))
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("workload", WORKLOADS.values())
def test_eager_conforms(check, workload):
    cases = [
        workload.create(params)
        for params in [*workload.suites["conformance"], *workload.suites.get("conformance-backward", [])]
    ]
    assert {case.name: problem for case in cases if (problem := check(case, "eager").parity.problem)} == {}


def test_a_formula_too_large_for_the_device_is_refused_before_it_allocates(backend, monkeypatch):
    from kernelmark.backends.torch.formulas import eager

    monkeypatch.setattr(backend, "host_memory", 2**33)
    with pytest.raises(MemoryError, match="GiB"):
        eager(DecayAttention(time=2**20, latent=1, embd=1), backend)


def test_compiled_code_never_falls_back_to_eager_nor_inherits_a_case(backend):
    graphs = []

    def compiler(graph, inputs):
        graphs.append(inputs)
        return graph

    def scale(x, by):
        return x * len(by)

    function = torch.compile(scale, backend=compiler)
    backend.admit(Gram())
    for variant in range(10):  # as configurations of one case, and more than torch allows by default
        backend.capture(lambda by="x" * variant: function(torch.ones(2), by))()
    assert len(graphs) == 10
    backend.admit(Gram())
    function(torch.ones(3), "")
    assert [x.shape for x in graphs[-1]] == [(3,)]  # not a symbolic size
    assert torch._dynamo.config.fail_on_recompile_limit_hit


def test_compiled_says_when_the_cpu_has_no_compiler():
    from torch._inductor import config

    from kernelmark.backends.torch.formulas import compiled

    with config.patch({"cpp.cxx": ("no-such-compiler",)}), pytest.raises(Unsupported, match="install g"):
        compiled(Gram(), open_backend(Settings(device="cpu")))


def test_the_supervisor_can_read_the_ecosystem_without_torch():
    code = """
import sys, kernelmark_mps
from kernelmark.workloads import workloads_of
case = workloads_of(kernelmark_mps.ECOSYSTEM)["gpt2-step"]()
assert case.flops() and case.bytes() and case.footprint() and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
