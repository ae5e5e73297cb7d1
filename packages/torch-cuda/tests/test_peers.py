from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import kernelmark_cuda.peers
from kernelmark.algorithms.plain import dense_mask
from kernelmark.backend import Settings
from kernelmark.backends.torch import formulas, sdpa
from kernelmark.backends.torch.device import Cpu
from kernelmark.errors import Unsupported
from kernelmark.measure.parity import Output, judge
from kernelmark.registry import KERNELS
from kernelmark.workloads import Attention, DecayAttention, Gram, NewtonSchulz
from kernelmark_cuda import flex
from kernelmark_cuda.backend import open_backend

SPARSE = {"mask": "block-sparse", "heads": 4, "kv_heads": 2, "head_dim": 16, "local_blocks": 2, "vert_stride": 4}
MASKED = [
    Attention(**SPARSE, q_len=700, kv_len=700, dtype="float16"),
    Attention(**SPARSE, q_len=3, kv_len=900, dtype="float16", rotary="half"),
    Attention(**SPARSE, q_len=1, kv_len=900, batch=2, kv_lens=(900, 300)),
    Attention(head_dim=16, q_len=300, kv_len=640, mask="window", window=290, lookahead=3, kv_heads=1),
    Attention(head_dim=16, q_len=400, kv_len=256, mask="causal"),
    Attention(head_dim=16, q_len=40, kv_len=256, mask="causal"),
    Attention(head_dim=16, q_len=130, kv_len=300, batch=2, kv_lens=(300, 17)),
]
masked = pytest.mark.parametrize("case", MASKED, ids=lambda case: case.name)


@pytest.fixture
def backend(monkeypatch):
    """A GPU compiles for real. A CPU only traces, since its compiler needs many seconds for each case."""
    if torch.cuda.is_available():
        return open_backend(Settings())
    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **options: real(function, **options | {"backend": "eager"}))
    return Cpu(Settings())


def problem(case, backend, name):
    backend.admit(case)
    plan, inputs = KERNELS["torch-cuda", case.workload, name].plan(case, backend, {}), case.inputs(0)
    arrays = [backend.upload(tensor) for tensor in inputs]
    output = plan.call(*arrays) if plan.call else plan.bind(*arrays)()
    return judge([Output(*backend.download(output))], case.oracle(inputs), case.dtype, case.limit(case.dtype)).problem


@pytest.mark.parametrize("case", [Gram(), NewtonSchulz(), DecayAttention(), MASKED[1]], ids=lambda case: case.workload)
def test_each_formula_compiles_as_one_graph(backend, case):
    assert KERNELS["torch-cuda", case.workload, "compiled"].set_up is formulas.compiled
    assert problem(case, backend, "compiled") is None


@pytest.mark.parametrize("case", MASKED[1:4], ids=lambda case: case.name)
def test_flex_matches_the_oracle(backend, case):
    assert problem(case, backend, "flex") is None


@masked
def test_flex_visits_exactly_the_blocks_with_a_visible_key_and_masks_all_that_need_it(case):
    mask, fold, width = flex.block_mask(case, "cpu"), flex.folded_heads(case), flex.key_block(case)
    seen = np.broadcast_to(dense_mask(case), (case.batch, case.heads, case.q_len, case.kv_len))
    seen = seen.reshape(case.batch, case.heads // fold, fold * case.q_len, case.kv_len)
    seen = np.pad(seen, [(0, 0)] * 3 + [(0, -case.kv_len % width)])

    def listed(counts, indices, batch, head, row):
        at = (batch % counts.shape[0], head % counts.shape[1], row)
        return indices[at][: counts[at]].tolist()

    for at in np.ndindex(*seen.shape[:2], mask.kv_num_blocks.shape[2]):
        tiles = seen[at[:2]][128 * at[2] : 128 * at[2] + 128].T.reshape(seen.shape[-1] // width, -1)
        assert listed(mask.full_kv_num_blocks, mask.full_kv_indices, *at) == list(np.flatnonzero(tiles.all(1)))
        assert listed(mask.kv_num_blocks, mask.kv_indices, *at) == list(np.flatnonzero(tiles.any(1) & ~tiles.all(1)))


def test_flex_gets_its_decoding_kernel_and_narrow_blocks_on_the_sparse_benchmark():
    token, prompt = (Attention(**Attention.suites[suite][-3]) for suite in ("sparse-token", "sparse-prompt"))
    assert (flex.folded_heads(token), flex.key_block(token)) == (4, 64)
    assert (flex.folded_heads(prompt), flex.key_block(prompt)) == (1, 64)


def test_flex_gets_tma_on_hopper_and_tiles_that_fit_smaller_cards():
    prompt, token = (Attention(mask="causal", q_len=n, kv_len=512, head_dim=192, dtype="float16") for n in (512, 1))
    assert flex.kernel_options(prompt, (9, 0)) == {"USE_TMA": True}
    assert flex.kernel_options(prompt, (8, 9))["num_stages"] == 2
    for case, capability, tma in [(prompt, (9, 0), False), (prompt, (8, 0), True), (token, (8, 9), True)]:
        assert flex.kernel_options(case, capability, tma) == {}


@pytest.mark.parametrize(("batch", "fused"), [(None, "addmm"), (2, "baddbmm")])
def test_eager_newton_schulz_fuses_its_sums_as_torchs_muon_does(backend, batch, fused):
    case, called = NewtonSchulz(rows=48, cols=32, batch=batch, dtype="bfloat16"), Counter()

    class Recorder(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            called[function.__name__] += 1
            return function(*args, **kwargs or {})

    with Recorder():
        assert problem(case, backend, "eager") is None
    assert (called[fused], called["mul"]) == (2 * case.steps, 0)


@masked
@pytest.mark.filterwarnings("ignore::UserWarning")  # torch says why the CPU can't fuse a lower-right mask
def test_the_masks_made_for_a_gpu_are_right_and_aligned(case):
    backend = Cpu(Settings())
    backend.device = replace(backend.device, kind="cuda")
    assert problem(case, backend, "sdpa") is None
    assert sdpa._bias(case, range(case.kv_len), backend).stride(-2) % 16 == 0


@pytest.mark.parametrize("name", kernelmark_cuda.peers.PINNED)
def test_a_pinned_operator_is_right_where_it_can_run(backend, name):
    case = Attention(mask="causal", dtype="float16")
    if backend.device.kind == "cpu" and name != "sdpa-flash":
        with pytest.raises(Unsupported, match="NVIDIA GPU"):
            problem(case, backend, name)
    else:
        assert problem(case, backend, name) is None


def test_flex_declines_narrow_heads_and_a_cpu_that_only_stands_in():
    with pytest.raises(Unsupported, match="at least 16"):
        flex.plan(Attention(head_dim=8), None)
    with pytest.raises(Unsupported, match="--device cpu"):
        kernelmark_cuda.peers.flex(Attention(), SimpleNamespace(device=SimpleNamespace(kind="cpu", notice="No CUDA")))
