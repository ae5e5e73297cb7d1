"""The oracles, masks and counts, against the definitions written out as loops."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmark.errors import Unsupported, UsageError
from kernelmark.workloads import WORKLOADS, Attention, DecayAttention, Gram, NewtonSchulz, newton_schulz
from kernelmark.workloads.precision import rounded
from kernelmark.workloads.reference import probes, sample_rows


@st.composite
def attention_cases(draw):
    small = st.integers(1, 4)
    batch, kv_heads, kv_len, q_len = draw(small), draw(small), draw(st.integers(1, 24)), draw(st.integers(1, 12))
    kv_lens = draw(st.none() | st.tuples(*[st.integers(1, kv_len)] * batch))
    rotary = draw(st.sampled_from(["none", "half", "interleaved"]))
    return Attention(
        batch=batch,
        heads=kv_heads * draw(st.integers(1, 3)),
        kv_heads=kv_heads,
        q_len=q_len,
        kv_len=kv_len,
        kv_lens=kv_lens,
        head_dim=2 * draw(small),
        value_dim=draw(small),
        rotary=rotary if q_len <= min(kv_lens or [kv_len]) else "none",
        mask=draw(st.sampled_from(["full", "causal", "window", "block-sparse"])),
        lookahead=draw(st.integers(0, 3)),
        **{name: draw(small) for name in ("window", "block_size", "local_blocks", "vert_stride", "layouts")},
    )


def sees(case, b, h, i):
    length = case.lengths[b]
    p = length - case.q_len + i

    def sparse(j):
        ours, theirs = p // case.block_size, j // case.block_size
        stripe = theirs + h % case.layouts * max(1, case.vert_stride // case.layouts) + 1
        return j <= p and (ours - theirs < case.local_blocks or stripe % case.vert_stride == 0)

    rule = {
        "full": lambda j: True,
        "causal": lambda j: j <= p,
        "window": lambda j: p - case.window < j <= p + case.lookahead,
        "block-sparse": sparse,
    }
    return [j for j in range(length) if rule[case.mask](j)]


@given(attention_cases())
def test_costs_equal_a_brute_force_count_of_the_mask(case):
    seen = [(b, h, j) for b, h, i in np.ndindex(case.output_shape[:3]) for j in sees(case, b, h, i)]
    width = case.head_dim + case.value_dim
    assert case.flops() == 2 * len(seen) * width
    needed = {(b, h // case.group, j) for b, h, j in seen}
    assert case.bytes() == 4 * width * (len(needed) + case.batch * case.heads * case.q_len)


@given(attention_cases())
def test_attention_oracle_equals_the_definition(case):
    inputs = case.inputs(0)
    q, k, v = (tensor.values.astype(float) for tensor in inputs[:3])

    def turn(x, position):
        if case.rotary == "none":
            return x
        pairs = x.reshape(2, -1) if case.rotary == "half" else x.reshape(-1, 2).T
        z = (pairs[0] + 1j * pairs[1]) * np.exp(1j * position / 10_000 ** (np.arange(0, len(x), 2) / len(x)))
        return np.stack([z.real, z.imag], 0 if case.rotary == "half" else 1).ravel()

    expected = np.zeros(case.output_shape)
    for b, h, i in np.ndindex(case.output_shape[:3]):
        first, g, keys = case.lengths[b] - case.q_len, h // case.group, sees(case, b, h, i)
        logits = [turn(q[b, h, i], first + i) @ (turn(k[b, g, j], j) if j >= first else k[b, g, j]) for j in keys]
        weights = np.exp(case.scale * np.array(logits))
        expected[b, h, i] = weights @ v[b, g, keys] / weights.sum() if keys else 0
    np.testing.assert_allclose(case.oracle(inputs)[0].expected, expected, atol=2e-6)  # the tables are float32


@given(st.sampled_from([1, 2, 9, 255, 256, 257, 600]), st.sampled_from([0.01, 0.97, 1.0]), st.sampled_from([1, 2]))
def test_decay_oracle_equals_the_definition(time, decay, value_heads):
    case = DecayAttention(time=time, latent=5, embd=3, heads=2, value_heads=value_heads, decay=decay)
    inputs = case.inputs(0)
    q, v, decays = (tensor.values.astype(float) for tensor in inputs)
    lag = np.subtract.outer(np.arange(time), np.arange(time))
    expected = (q @ q.mT * (lag > 0) * decays[:, None, None] ** np.abs(lag)) @ v
    np.testing.assert_allclose(case.oracle(inputs)[0].expected, expected, atol=1e-10)
    assert case.flops() == 2 * 2 * np.count_nonzero(lag > 0) * (5 + 3)


@pytest.mark.parametrize("shape", [(300, 300), (200, 500), (500, 200)])
@pytest.mark.parametrize("spectrum", ["gaussian", "harmonic", "exponential", "rank-8", "zero"])
def test_both_newton_schulz_oracles_equal_the_iteration(shape, spectrum):
    g = NewtonSchulz(rows=shape[0], cols=shape[1], spectrum=spectrum).inputs(0)[0].values.astype(float)
    x = start = g / (np.linalg.norm(g) + 1e-7)
    for _ in range(5):
        a = x @ x.T
        x = 3.4445 * x + (-4.7750 * a + 2.0315 * a @ a) @ x
    w = probes((0, 0), shape[1])
    np.testing.assert_allclose(newton_schulz.exactly(start, 5), x, atol=1e-10)
    np.testing.assert_allclose(newton_schulz.projected(start, 5, w), x @ w, atol=1e-8)


@pytest.mark.parametrize(
    ("spectrum", "sigma"),
    [("harmonic", lambda i: 1 / i), ("exponential", lambda i: np.exp(-i / 20)), ("rank-8", lambda i: 1.0 * (i <= 8))],
)
def test_spectra_are_as_named_at_unit_scale(spectrum, sigma):
    g = NewtonSchulz(rows=50, cols=77, spectrum=spectrum).inputs(0)[0].values
    found = np.linalg.svd(g.astype(float), compute_uv=False)
    np.testing.assert_allclose(found / found[0], sigma(np.arange(1, 51)) / sigma(1), atol=1e-6)
    assert np.mean(g**2) == pytest.approx(1, rel=1e-5)


def test_sixteen_bits_are_refused_where_a_check_would_prove_nothing():
    assert NewtonSchulz(spectrum="harmonic").limit("bfloat16") == 0.06
    with pytest.raises(Unsupported, match="prove nothing"):
        NewtonSchulz(spectrum="rank-8").limit("bfloat16")
    with pytest.raises(Unsupported, match="proves nothing"):
        NewtonSchulz(rows=4).limit("bfloat16")


@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=1))
def test_rounding_to_bfloat16_matches_ml_dtypes(values):
    values = np.array([*values, 1 + 2**-8, 1 + 3 * 2**-8], np.float32)
    np.testing.assert_array_equal(rounded(values, "bfloat16"), values.astype(ml_dtypes.bfloat16).astype(np.float32))


@given(st.tuples(*[st.slices(size) for size in (2, 3, 5)]))
def test_a_shard_equals_that_part_of_the_whole(slices):
    case = Attention(batch=2, heads=3, q_len=5, head_dim=4, dtype="bfloat16")
    np.testing.assert_array_equal(case.inputs(0)[0].shard(slices), case.inputs(0)[0].values[slices])


def test_each_tensor_head_draw_and_seed_has_its_own_values():
    tensors = [t for seed in (0, 1) for draw in (0, 1) for t in Attention(batch=2, heads=2, seed=seed).inputs(draw)]
    corners = [t.matrix(b, h)[0, 0] for t in tensors for b, h in np.ndindex(2, 2)]
    assert len(set(corners)) == len(corners)


@given(st.integers(65, 100_000))
def test_sampled_rows_hold_the_ends_and_the_last_tile_edges(length):
    rows = set(sample_rows(np.random.default_rng(0), length, 64))
    edges = [(length - 1) // tile * tile for tile in (16, 64, 128, 1024)]
    assert {0, length - 1, *edges, *(edge - 1 for edge in edges if edge)} <= rows <= set(range(length))


def test_costs_of_the_published_cases():
    prompt, token = (Attention.create(Attention.suites[name][-3]) for name in ("sparse-prompt", "sparse-token"))
    assert (prompt.q_len, token.kv_len, token.mask) == (8192, 8192, "block-sparse")
    assert prompt.flops() == pytest.approx(0.713e12, rel=0.03)  # that figure counts whole diagonal blocks
    assert token.bytes() == pytest.approx(75.5e6, rel=0.002)
    assert Gram(rows=8192, cols=8192).flops() == 8192**2 * 8193
    assert NewtonSchulz(rows=8192, cols=8192).flops() == 18 * 8192**3
    assert NewtonSchulz(rows=8192, cols=32768).flops() == 36 * 8192**3


@pytest.mark.parametrize("workload", WORKLOADS.values())
def test_every_suite_case_is_distinct_and_survives_its_own_name(workload):
    for params in workload.suites.values():
        cases = [workload.create(p) for p in params]
        assert len({case.name for case in cases}) == len(cases)
        for case in cases:
            assert workload.create(dict(part.split("=") for part in case.name.split(","))) == case


@pytest.mark.parametrize(("layout", "shared"), [("transposed", False), ("packed", True)])
def test_layouts_are_real_views(layout, shared):
    case = Attention(batch=2, heads=4, kv_heads=2, q_len=3, kv_len=5, head_dim=8, layout=layout)
    views = case.lay_out([tensor.values for tensor in case.inputs(0)], np)
    assert [view.shape for view in views] == [tensor.shape for tensor in case.inputs(0)]
    assert all(view.strides[2] > view.strides[1] for view in views)
    for a, b in itertools.combinations(views, 2):
        assert (a.base is b.base) == shared
        assert not np.shares_memory(a, b)


@pytest.mark.parametrize(
    "params",
    [{"heads": 0}, {"heads": 1.5}, {"heads": True}, {"scale": math.nan}, {"kv_lens": "3:2"}, {"capacity": 3}],
)
def test_impossible_parameters_are_named(params):
    with pytest.raises(UsageError, match=next(iter(params))):
        Attention.create(params)
