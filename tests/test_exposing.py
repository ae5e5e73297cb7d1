"""Faults that random inputs of unit scale hide, and the draws and cases that expose them."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmark import Plan, Unsupported
from kernelmark.algorithms import plain
from kernelmark.backends.numpy import kernels
from kernelmark.measure.parity import Output, judge
from kernelmark.workloads import Attention, DecayAttention, Gram, NewtonSchulz, attention_oracle, reference
from kernelmark.workloads.attention_draws import EQUAL_WEIGHTS, TOWERING_LOGITS
from kernelmark.workloads.precision import rounded

CONFORMANCE = [Attention(**params) for params in Attention.suites["conformance"]]


def right(case):
    return kernels.in_float32(case, plain.FORMULAS[case.workload](case, kernels.FRAMEWORK))


def attention(*, peak=None, hide=None, hidden_logit=-np.inf, **declared):
    """A kernel that may misjudge the `peak` of a row's logits, or `hide` other keys than it should."""

    def set_up(case):
        if case.rotary != "none":
            raise Unsupported("no rotary")
        mask = plain.dense_mask(case)
        seen = np.broadcast_to(True if mask is None else mask, (*case.output_shape[:3], case.kv_len)).copy()
        if hide:
            hide(seen)

        @np.errstate(all="ignore")
        def run(q, k, v):
            k, v = (np.repeat(x, case.group, axis=1) for x in (k, v))
            every = case.scale * (q @ k.mT)
            logits = np.where(seen, every, hidden_logit)
            top = peak(logits, every) if peak else logits.max(-1, keepdims=True)
            weights = np.exp(logits - top)
            return np.where(seen.any(-1, keepdims=True), weights @ v / weights.sum(-1, keepdims=True), 0)

        return Plan(kernels.in_float32(case, lambda *inputs: run(*inputs).astype(np.float32)), **declared)

    return set_up


def no_peak(logits, every):
    return 0


BAD_PEAKS = {
    "none": no_peak,
    "at least zero": lambda logits, every: logits.max(-1, keepdims=True, initial=0),
    "of the first tile": lambda logits, every: logits[..., :16].max(-1, keepdims=True),
    "of hidden keys too": lambda logits, every: every.max(-1, keepdims=True),
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("head_dim", [4, 64])
def test_a_softmax_that_overflows_is_wrong_at_an_ordinary_shape(problems, dtype, head_dim):
    case = Attention(heads=2, q_len=50, kv_len=90, head_dim=head_dim, mask="causal", dtype=dtype)
    honest, *found = problems(case, attention(), *(attention(peak=peak) for peak in BAD_PEAKS.values()))
    assert honest is None
    assert [name for name, text in zip(BAD_PEAKS, found, strict=True) if '"large logits"' not in str(text)] == []


def test_a_kernel_may_declare_that_it_assumes_bounded_values(problems):
    declared, undeclared = problems(Attention(), attention(peak=no_peak, bounded=True), attention(peak=no_peak))
    assert declared is None
    assert "Plan(bounded=True)" in undeclared
    with pytest.raises(Unsupported, match="assumes bounded values"):
        problems(Attention(logits="huge"), attention(peak=no_peak, bounded=True))


def test_a_bounded_kernel_says_so_in_its_row(cli, kernels):
    file = kernels("""
        @kernelmark.kernel("gram")
        def mine(case):
            return kernelmark.Plan(lambda x: x.clip(-100, 100) @ x.T, bounded=True)
    """)
    arguments = ("--suite", "conformance", "--case", "rows=16", "--format", "json")
    (row,) = cli("run", "gram", "--load", file, "--kernel", "mine", *arguments).rows
    assert (row["status"], row["flags"]) == ("checked", ["bounded"])


@pytest.mark.parametrize(
    ("kernel", "cases"),
    [
        (attention(peak=lambda logits, every: logits.max(-1, keepdims=True, initial=-5e4)), {"huge"}),
        (attention(hidden_logit=-65504.0), {"huge"}),
        (attention(), set()),
    ],
    ids=["finite first maximum", "finite mask", "zero times NaN"],
)
def test_conformance_has_huge_logits_and_nan_beyond_the_lengths(problems, kernel, cases):
    failing = [case for case in CONFORMANCE if case.rotary == "none" and problems(case, kernel)[0]]
    assert {"nan" if case.padding == "nan" else case.logits for case in failing} == cases | {"nan"}


@pytest.mark.parametrize("key", [-1, 0, 2731])
@pytest.mark.parametrize("mask", [{}, {"mask": "block-sparse", "vert_stride": 1, "block_size": 512}])
def test_any_one_key_dropped_among_thousands_is_caught_in_bfloat16(problems, key, mask):
    def hide(seen):
        seen[..., key] = False

    case = Attention(heads=2, q_len=1, kv_len=8192, head_dim=32, dtype="bfloat16", **mask)
    honest, dropping = problems(case, attention(), attention(hide=hide))
    assert honest is None
    assert "relative error" in dropping


def in_two_steps(store_products=np.asarray, store_sums=np.asarray, smallest_weight=0.0):
    """Unmasked attention, whose intermediates may pass through a narrower type."""

    def set_up(case):
        @np.errstate(all="ignore")
        def run(q, k, v):
            logits = np.float32(store_products(q @ k.mT)) * case.scale
            weights = np.exp(logits - logits.max(-1, keepdims=True))
            sums = store_sums(np.where(weights < smallest_weight, 0, weights) @ v)
            return np.float32(sums) / weights.sum(-1, keepdims=True)

        return kernels.in_float32(case, run)

    return set_up


def test_float16_intermediates_that_overflow_are_caught(problems):
    case = Attention(heads=1, q_len=4, kv_len=16_384, head_dim=32, dtype="float16")
    found = problems(case, in_two_steps(), in_two_steps(store_products=np.float16), in_two_steps(store_sums=np.float16))
    assert found[0] is None
    assert '"large logits"' in found[1]
    assert '"large, equal values"' in found[2]


def test_weights_that_are_lost_from_the_numerator_alone_are_caught(problems):
    case = Attention(heads=1, q_len=16, kv_len=4096, scale=0.25, dtype="bfloat16")
    assert '"large, equal values"' in problems(case, in_two_steps(smallest_weight=2**-10))[0]


def test_a_long_window_that_is_one_key_too_wide_is_caught_in_bfloat16(problems):
    case = Attention(heads=1, q_len=1, kv_len=20_000, head_dim=16, mask="window", window=16_000, dtype="bfloat16")
    assert "relative error" in problems(case, lambda case: right(dataclasses.replace(case, window=16_001)))[0]


@pytest.mark.parametrize("draw", [EQUAL_WEIGHTS, TOWERING_LOGITS], ids=lambda draw: draw.name)
def test_every_row_of_a_long_sequence_is_judged(draw, monkeypatch):
    monkeypatch.setattr(reference, "LARGEST_WHOLE", 2**19)
    case = Attention(heads=1, q_len=65_536, kv_len=65_536, head_dim=16, mask="window", window=64, dtype="bfloat16")
    inputs = case.inputs(draw)
    q, k, v = (tensor.matrix(0, 0).astype(float) for tensor in inputs)
    monkeypatch.setattr(attention_oracle, "_BAND", 64)
    out = rounded(attention_oracle.attend(case, 0, np.arange(case.q_len), q, k, v)[0], "bfloat16")[None, None]
    references = case.oracle(inputs)

    def problem():
        return judge([Output(out, "bfloat16")], references, "bfloat16", case.limit("bfloat16")).problem

    assert problem() is None
    out[0, 0, 40_960:41_088] = out[0, 0, 40_832:40_960]
    assert "query 4" in problem()


def test_under_a_window_the_sampled_rows_reach_every_tile():
    case = Attention(heads=8, q_len=65_536, kv_len=65_536, head_dim=16, mask="window", window=64)
    rows = attention_oracle.sampled_rows(case, (0,))
    assert all(len(np.unique(head // 128)) > 500 for head in rows[0])


sizes = st.integers(1, 40)


@given(
    st.fixed_dictionaries(
        {
            "q_len": sizes,
            "kv_lens": st.none() | st.tuples(sizes, sizes),
            "head_dim": st.sampled_from([1, 2, 4, 6, 32]),
            "value_dim": st.sampled_from([1, 5]),
            "scale": st.sampled_from([1e-3, 0.2, 5.0]),
            "mask": st.sampled_from(["full", "causal", "window", "block-sparse"]),
            "logits": st.sampled_from(["normal", "huge"]),
            "lookahead": st.integers(0, 3),
            **dict.fromkeys(("window", "block_size", "local_blocks", "vert_stride", "layouts"), st.integers(1, 5)),
        }
    ),
    st.sampled_from(["none", "half", "interleaved"]),
)
def test_the_exact_answers_equal_the_formula(problems, params, rotary):
    rotates = params["head_dim"] % 2 == 0 and params["q_len"] <= min(params["kv_lens"] or [40])
    params |= {"rotary": rotary if rotates else "none", "padding": "nan" if params["kv_lens"] else "noise"}
    params["scale"] *= 10 if params["logits"] == "huge" else 1
    assert problems(Attention(batch=2, heads=4, kv_heads=2, kv_len=40, **params), right) == [None]


def spoiling(change):
    return lambda case: lambda *inputs: change(right(case)(*inputs).astype(np.float32)).astype(inputs[0].dtype)


@pytest.mark.parametrize(
    "case",
    [
        NewtonSchulz(rows=1024, cols=1024, dtype="bfloat16"),
        NewtonSchulz(rows=64, cols=800, dtype="bfloat16"),
        NewtonSchulz(rows=900, cols=72, dtype="float16"),
    ],
    ids=lambda case: case.name,
)
def test_newton_schulz_with_a_zero_column_or_a_small_bias_is_caught_in_16_bits(problems, case):
    last_column_zero = spoiling(lambda out: out * (np.arange(case.cols) < case.cols - 1))
    column, bias = problems(case, last_column_zero, spoiling(lambda out: 1.03 * out))
    assert "relative error" in column
    assert "too large on average" in bias


def test_a_batch_normalised_by_one_matrix_is_caught(problems):
    def set_up(case):
        framework = dataclasses.replace(kernels.FRAMEWORK, norm=lambda x: np.linalg.norm(x[0]))
        return kernels.in_float32(case, plain.newton_schulz(case, framework))

    assert "singular values" in problems(NewtonSchulz(rows=128, cols=160, batch=2, dtype="bfloat16"), set_up)[0]


@pytest.mark.parametrize(
    "case",
    [Gram(rows=4, cols=1_000_001, dtype="bfloat16"), DecayAttention(time=16, latent=100_001, embd=8, dtype="bfloat16")],
    ids=lambda case: case.workload,
)
def test_the_last_term_of_a_long_sum_counts(problems, case):
    def dropping(case):
        return lambda first, *others: right(case)(first[..., :-1], *others)

    honest, found = problems(case, right, dropping)
    assert honest is None
    assert "relative error" in found


def test_a_product_that_truncates_is_biased(problems):
    def truncating(case):
        def run(x):
            wide = x.astype(np.float32)
            return ((wide @ wide.T).view(np.uint32) & 0xFFFF0000).view(np.float32).astype(x.dtype)

        return run

    assert "too small on average" in problems(Gram(rows=64, cols=64, dtype="bfloat16"), truncating)[0]


def test_a_product_that_is_rounded_many_times_is_caught(problems):
    def split(case):
        return lambda x: sum(right(case)(part) for part in np.split(x, 16, axis=1))

    assert "relative error" in problems(Gram(rows=64, cols=256, dtype="bfloat16"), split)[0]


def test_float16_inside_a_wider_dtype_must_be_declared(problems):
    def through_float16(precision):
        return lambda case: Plan(
            np.errstate(all="ignore")(lambda x: right(case)(x.astype(np.float16).astype(x.dtype))), precision=precision
        )

    declared, undeclared = problems(Gram(rows=9, cols=9, dtype="bfloat16"), *map(through_float16, ("float16", None)))
    assert declared is None
    assert '"values beyond float16"' in undeclared


def test_an_answer_that_underflows_is_unsupported(problems):
    with pytest.raises(Unsupported, match="underflows float16"):
        problems(DecayAttention(decay=1e-8, dtype="float16"), right)
    assert problems(DecayAttention(decay=1e-8, latent=8, dtype="bfloat16"), right) == [None]


def test_a_cache_must_be_appended_to_in_every_call(problems):
    def caching(appends):
        def bind(q, k, v):
            caches = [np.pad(x, [(0, 0), (0, 0), (0, 7), (0, 0)], constant_values=np.nan) for x in (k, v)]

            def call():
                for cache, new in zip(caches[:appends], (k, v), strict=False):
                    cache[:, :, 8] = new[:, :, 8]
                return right(case)(q, k, v), *caches

            return call

        return lambda case: Plan(bind=bind, copies=True)

    case = Attention(q_len=1, kv_len=9, capacity=16)
    both, keys_only = problems(case, caching(2), caching(1), timed=True)
    assert both is None
    assert keys_only.startswith("value cache has 256 NaN, infinite or unwritten values")


def test_an_added_parameter_leaves_released_cases_as_they_were():
    assert "padding" not in Attention(kv_lens=(3,)).params
    assert Attention(kv_lens=(3,), padding="nan").params["padding"] == "nan"
