"""The functions as their users call them, and the kernels through the command line."""

import gc
import json
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor  # it wraps other tensors, as a DTensor does

from kernelmark.workloads.newton_schulz import exactly
from kernelmark_cuda import attention
from kernelmark_cuda.muon import fast_newtonschulz, matmul_transpose, matmul_transpose_assign, product

EXAMPLE = Path(__file__).parents[3] / "examples" / "triton_kernel.py"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.fixture
def normal(device):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape, dtype=torch.float32: torch.randn(shape, generator=generator).to(device, dtype)


def assert_orthogonalised(result, g, steps=5):
    assert (result.shape, result.dtype, result.is_contiguous()) == (g.shape, torch.bfloat16, True)
    for ours, x in zip(*(m.detach().double().cpu().reshape(-1, *g.shape[-2:]) for m in (result, g)), strict=True):
        expected = torch.tensor(exactly((x / x.norm()).numpy(), steps))
        assert (ours - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_product_of_a_permuted_stack(normal, dtype):
    x = normal(2, 9, 2, 20, dtype=dtype).permute(2, 0, 3, 1)
    torch.testing.assert_close(matmul_transpose(x), (x.double() @ x.double().mT).to(dtype))


def test_output_may_be_strided_or_the_input_itself(normal):
    x = normal(70, 70)
    expected = x @ x.T
    for out in (normal(70, 140)[:, ::2], normal(70, 70).T, x):
        matmul_transpose_assign(x, out)
        torch.testing.assert_close(out, expected, rtol=1e-5, atol=1e-4)


def test_empty_and_zero_inputs(normal):
    assert torch.equal(matmul_transpose(normal(3, 0)), normal(3, 3) * 0)
    assert matmul_transpose(normal(0, 4, 5)).shape == (0, 4, 4)
    assert fast_newtonschulz(normal(0, 5)).shape == (0, 5)
    assert not fast_newtonschulz(normal(3, 5) * 0, steps=2).any()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_any_float_gives_bfloat16_and_is_left_alone(normal, dtype):
    g = normal(21, 10, dtype=dtype).requires_grad_()
    before = g.detach().clone()
    assert_orthogonalised(fast_newtonschulz(g, 1), g, 1)
    assert torch.equal(g.double(), before.double())


@pytest.mark.parametrize("steps", [0, 3])
def test_each_matrix_has_its_own_norm(normal, steps):
    g = normal(2, 1, 70, 20)
    g[0] *= 1e6
    g[1] *= 1e-5
    assert_orthogonalised(fast_newtonschulz(g, steps), g, steps)


def test_bad_arguments_are_named(normal):
    x = normal(4, 6)
    for kind, message, call in [
        (ValueError, "x must be a matrix", lambda: matmul_transpose(x[0])),
        (TypeError, "g must be a floating-point tensor", lambda: fast_newtonschulz(x.long())),
        (TypeError, "not torch.float64", lambda: matmul_transpose(x.double())),
        (ValueError, r"out must be \(4, 4\)", lambda: matmul_transpose_assign(x, normal(6, 6))),
        (ValueError, "it is .*float16", lambda: matmul_transpose_assign(x, normal(4, 4).half())),
        (ValueError, "steps must be", lambda: fast_newtonschulz(x, -1)),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_flash_muons_keywords_work_beside_ours(normal):
    x, outs = normal(4, 6), (normal(4, 4), normal(4, 4))
    matmul_transpose_assign(d_in=x, d_out=outs[0])
    matmul_transpose_assign(x=x, out=outs[1])
    for result in (*outs, matmul_transpose(d_in=x), matmul_transpose(x=x)):
        torch.testing.assert_close(result, x @ x.T)
    assert torch.equal(fast_newtonschulz(G=x, steps=1), fast_newtonschulz(g=x, steps=1))
    with pytest.raises(TypeError, match="two names for one argument"):
        matmul_transpose(x, d_in=x)


def test_a_layout_is_planned_once_and_its_plan_keeps_no_tensor(normal, monkeypatch):
    first, second = normal(24, 40, dtype=torch.float16).T, normal(24, 40, dtype=torch.float16).T
    matmul_transpose(first)
    fast_newtonschulz(first, 1, graph=False)
    memory = weakref.ref(first.untyped_storage())
    del first
    gc.collect()
    assert memory() is None
    monkeypatch.setattr(product, "_prepare", None)
    torch.testing.assert_close(matmul_transpose(second), (second.double() @ second.double().T).half())
    assert_orthogonalised(fast_newtonschulz(second, 1, graph=False), second, 1)


def test_a_tensor_without_memory_of_its_own_is_refused(normal):
    x, out, q = normal(4, 6), normal(4, 4), normal(1, 1, 4, 16)
    matmul_transpose(torch.nn.Parameter(x))  # a plan for the same layout must not let the other through
    matmul_transpose(x)
    for call in [
        lambda: matmul_transpose(TwoTensor(x, x)),
        lambda: matmul_transpose_assign(x, TwoTensor(out, out)),
        lambda: fast_newtonschulz(TwoTensor(x, x)),
        lambda: attention(q, TwoTensor(q, q), q),
    ]:
        with pytest.raises(TypeError, match="a TwoTensor has no memory of its own"):
            call()


def test_compiles_as_one_graph(normal):
    def step(g, out):
        matmul_transpose_assign(g + 1, out)
        return matmul_transpose(g) * 2, fast_newtonschulz(g.T, 1).float()

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    g, outs = normal(12, 20), (normal(12, 12), normal(12, 12))
    torch.testing.assert_close((compiled(g, outs[0]), outs[0]), (step(g, outs[1]), outs[1]))


@needs_gpu
def test_replays_are_right_on_every_stream_and_keep_their_results(normal):
    inputs, streams = [normal(512, 512) for _ in range(6)], [torch.cuda.Stream(), torch.cuda.Stream()]
    torch.cuda.synchronize()
    results = []
    for index, g in enumerate(inputs):
        with torch.cuda.stream(streams[index % 2]):
            results.append(fast_newtonschulz(g))
    torch.cuda.synchronize()
    for result, g in zip(results, inputs, strict=True):
        assert torch.equal(result, fast_newtonschulz(g, graph=False))
        assert_orthogonalised(result, g)


def run(folder, *arguments, status=0):
    command = [sys.executable, "-m", "kernelmark", "run", *arguments, "--backend", "torch-cuda", "--format", "json"]
    done = subprocess.run([*command, "--out", folder], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("workload", ["gram", "newton-schulz"])
def test_conformance(tmp_path, workload):
    rows = run(tmp_path, workload, "--suite", "conformance", "--kernel", "triton")
    assert len(rows) > 12
    assert [row for row in rows if row["status"] != "checked"] == []


def test_example_beside_ours_and_the_peers(tmp_path):
    kernels = [f"--kernel={name}" for name in ("tiled", "triton", "flash-muon", "emerging-optimizers")]
    case = ["--set", "rows=136", "--set", "dtype=float16"]
    rows = run(tmp_path, "gram", "--load", EXAMPLE, *case, *kernels, status=1)  # a named peer declines the case
    status = {row["kernel"]: row["status"] for row in rows}
    assert status["tiled"] == status["triton"] == ("ok" if torch.cuda.is_available() else "checked")
    assert status["emerging-optimizers"] == "unsupported"
