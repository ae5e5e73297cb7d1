"""Each kernel against the float64 oracle. Every new shape is a compilation, so each case here earns its place."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelmark.errors import Unsupported
from kernelmark.registry import KERNELS
from kernelmark.workloads import Attention, DecayAttention, Gram

BOTH = pytest.mark.parametrize("kernel", ["unfused", "fused"])
SPARSE = {"mask": "block-sparse", "block_size": 12, "local_blocks": 2, "vert_stride": 5, "layouts": 2}


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


def named(case):
    return getattr(case, "name", None)


@BOTH
@pytest.mark.parametrize("params", DecayAttention.suites["decay"], ids=str)
def test_published_cases_at_full_size(check, kernel, params):
    assert check(DecayAttention(**params), kernel) is None


@BOTH
@pytest.mark.parametrize(
    "case",
    [
        DecayAttention(time=1, latent=8, embd=4),
        DecayAttention(time=65, latent=1001, embd=3, decay=0.01),
        DecayAttention(time=1500, latent=16, embd=8, decay=0.9999),
        DecayAttention(time=33, latent=70, embd=20, batch=2, heads=3, value_heads=1, decay=0.8),
        DecayAttention(time=70, latent=512, embd=33, batch=2, heads=2, decay=1.0, dtype="float16"),
    ],
    ids=named,
)
def test_decay_attention_at_odd_sizes(check, kernel, case):
    assert check(case, kernel) is None


@examples(5)
@given(
    time=st.integers(2, 90),
    latent=st.integers(20, 200),
    embd=st.integers(1, 300),
    heads=st.integers(1, 2),
    config=st.fixed_dictionaries(
        {
            "splits": st.sampled_from([3, 1, 5]),
            "tile": st.sampled_from([12, 4, 8]),
            "lanes": st.sampled_from([2, 1, 8]),
            "patch": st.integers(1, 3),
            "rows": st.sampled_from([3, 1, 5]),
        }
    ),
)
def test_fused_decay_in_any_configuration(check, time, latent, embd, heads, config):
    assert check(DecayAttention(time=time, latent=latent, embd=embd, heads=heads), "fused", **config) is None


def test_defaults_stay_under_the_loop_cap(check):
    assert check(DecayAttention(time=3, latent=2**21, embd=4), "fused") is None
    assert check(Attention(heads=1, q_len=1, kv_len=150_000, head_dim=16), "fused") is None


@pytest.mark.parametrize("subgroup_size", [0, 8])
def test_a_gpu_s_defaults_with_and_without_subgroups(check, backend, monkeypatch, subgroup_size):
    monkeypatch.setattr(backend, "software", False)
    monkeypatch.setattr(backend, "subgroup_size", min(subgroup_size, backend.subgroup_size))
    assert check(DecayAttention(time=40, latent=2048, embd=256), "fused") is None
    assert check(Attention(heads=2, q_len=1, kv_len=100, head_dim=128), "fused") is None


def test_a_grid_past_the_adapter_s_side_is_folded(check, backend, monkeypatch):
    monkeypatch.setitem(backend.limits, "max-compute-workgroups-per-dimension", 4)
    assert check(Gram(rows=33, cols=9), "symmetric", tile=4, lanes=1, patch=2) is None


@pytest.mark.parametrize("kernel", ["plain", "symmetric"])
@pytest.mark.parametrize(
    "case",
    [Gram(rows=1, cols=1), Gram(rows=67, cols=1030, batch=2), Gram(rows=72, cols=136, dtype="float16")],
    ids=named,
)
def test_gram(check, kernel, case):
    assert check(case, kernel) is None


@BOTH
@pytest.mark.parametrize(
    "case",
    [
        Attention(heads=2, q_len=37, kv_len=75, head_dim=10, value_dim=131, logits="negative"),
        Attention(heads=2, q_len=70, kv_len=45, head_dim=16, mask="causal", dtype="float16"),
        Attention(batch=2, kv_heads=2, q_len=7, kv_lens=(150, 18), mask="window", window=9, lookahead=5, rotary="half"),
        Attention(q_len=131, kv_len=200, head_dim=8, rotary="interleaved", logits="negative", **SPARSE),
    ],
    ids=named,
)
def test_attention(check, kernel, case):
    assert check(case, kernel) is None


@examples(4)
@given(
    q_len=st.integers(1, 60),
    kv_len=st.integers(50, 200),
    block_size=st.integers(1, 40),
    vert_stride=st.integers(2, 6),
    rows=st.integers(1, 4),
    lanes=st.sampled_from([2, 1, 4]),
)
def test_fused_attention_steps_over_no_visible_block(check, q_len, kv_len, block_size, vert_stride, rows, lanes):
    mask = SPARSE | {"block_size": block_size, "vert_stride": vert_stride}
    case = Attention(q_len=q_len, kv_len=kv_len, head_dim=4, **mask)
    assert check(case, "fused", rows=rows, keys=16, lanes=lanes) is None


def test_masked_blocks_are_never_read(backend):
    case = Attention(heads=1, q_len=1, kv_len=512, head_dim=4, **SPARSE | {"block_size": 32})
    q, k, v = (tensor.values for tensor in case.inputs(0))
    hidden = ~case.visible(0, 0, np.arange(512), 512)[:, None]
    plan = KERNELS["wgpu", "attention", "fused"].plan(case, backend, {"rows": 1, "keys": 32, "lanes": 1})
    clean, spoiled = (
        backend.download(plan.bind(*map(backend.constant, (q, k, values)))())[0]
        for values in (v, np.where(hidden, np.nan, v))
    )
    assert hidden.mean() > 0.5
    assert np.array_equal(clean, spoiled)


def test_a_long_sequence_needs_no_square_of_scores(check, backend, monkeypatch):
    monkeypatch.setattr(backend, "largest_array", 2**21)
    case = DecayAttention(time=800, latent=512, embd=4)
    assert check(case, "fused") is None
    with pytest.raises(Unsupported, match="the scores would take 3 MiB, and this adapter binds at most 2 MiB"):
        check(case, "unfused")


@examples(200)
@given(
    sizes=st.tuples(*[st.integers(0, 17).flatmap(lambda bits: st.integers(1, 2**bits))] * 3),
    heads=st.integers(1, 64),
    software=st.booleans(),
    subgroup_size=st.sampled_from([0, 4, 8, 32]),
)
def test_every_default_is_legal_on_the_smallest_adapter(backend, sizes, heads, software, subgroup_size):
    a, b, c = sizes
    cases = {
        DecayAttention(time=a, latent=b, embd=c, heads=heads): "fused",
        Attention(q_len=a, kv_len=b, head_dim=c, heads=heads): "fused",
        Gram(rows=a, cols=b, batch=heads): "symmetric",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "software", software)
        patch.setattr(backend, "subgroup_size", subgroup_size)
        patch.setitem(backend.limits, "max-compute-invocations-per-workgroup", 256)
        for case, name in cases.items():
            kernel = KERNELS["wgpu", case.workload, name]
            config = kernel.complete(case, backend, {})
            assert kernel.ask(kernel.illegal, case, backend, config) is None


@pytest.mark.parametrize(
    ("chosen", "reason"),
    [
        ({"tile": 6}, "multiple of 4"),
        ({"tile": 128}, "at most 64"),
        ({"lanes": 3}, "power of two"),
        ({"rows": 0}, "above 0"),
        ({"splits": "many"}, "whole number"),
        ({"splits": 300}, "can't be cut"),
        ({"patch": 64}, "past this adapter's"),
    ],
)
def test_illegal_configurations_say_why(backend, chosen, reason):
    case, kernel = DecayAttention(), KERNELS["wgpu", "decay-attention", "fused"]
    assert reason in kernel.ask(kernel.illegal, case, backend, kernel.complete(case, backend, chosen))
