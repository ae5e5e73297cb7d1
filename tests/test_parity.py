"""Wrong kernels are caught, and honest ones are not."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmark import Plan
from kernelmark.algorithms import plain
from kernelmark.backends.numpy import kernels
from kernelmark.workloads import Attention, DecayAttention, Gram, NewtonSchulz, attention_oracle, reference

SMALL = [
    Gram(rows=70, cols=90),
    Gram(rows=8, cols=40_000),  # the diagonal dwarfs the rest
    NewtonSchulz(rows=130, cols=150),
    Attention(heads=2, q_len=70, kv_len=90, head_dim=16, mask="causal"),
    DecayAttention(time=70, latent=90, embd=16),
]
HALF = [dataclasses.replace(case, dtype=dtype) for case in SMALL for dtype in ("float16", "bfloat16")]
SAMPLED = [
    Gram(rows=2100, cols=16),
    NewtonSchulz(rows=520, cols=513),
    Attention(heads=1, q_len=1500, kv_len=1500, head_dim=16, mask="causal"),
    DecayAttention(time=300, latent=4, embd=500),
]


@pytest.fixture(autouse=True)
def _sample_sooner(monkeypatch):
    monkeypatch.setattr(attention_oracle, "PAIRS_CHECKED", 2**17)
    monkeypatch.setattr(reference, "LARGEST_WHOLE", 2**17)


def right(case):
    return kernels.in_float32(case, plain.FORMULAS[case.workload](case, kernels.FRAMEWORK))


def then(change):
    """A right kernel whose output is then spoilt."""

    def set_up(case):
        function = right(case)

        def run(*inputs):
            out = np.array(function(*inputs))
            changed = change(out)
            return out if changed is None else changed

        return run

    return set_up


def ignoring(position):
    def set_up(case):
        function, stale = right(case), case.inputs(99)[position].values
        return lambda *inputs: function(*(stale.astype(x.dtype) if i == position else x for i, x in enumerate(inputs)))

    return set_up


def rounding(dtype):
    def set_up(case):
        function = right(case)
        return lambda *inputs: function(*(x.astype(dtype).astype(x.dtype) if x.ndim > 1 else x for x in inputs))

    return set_up


def remembering(case):
    function, answers = right(case), []

    def run(*inputs):
        answers.append(answers[0].copy() if answers else function(*inputs))
        return answers[-1].copy()

    return run


def scribbling(case):
    function = right(case)

    def run(*inputs):
        out = function(*inputs)
        inputs[0][..., -1, -1] += 1
        return out

    return run


def scale_row(row, factor):
    return then(lambda out: np.copyto(out[..., row, :], out[..., row, :] * factor, casting="unsafe"))


WRONG = {
    "zeros": (then(np.zeros_like), "relative error"),
    "ignored input": (ignoring(0), "relative error"),
    "wrong scale": (then(lambda out: (out * 1.06).astype(out.dtype)), "relative error"),
    "bad last row": (scale_row(-1, 0), "relative error"),
    "NaN": (then(lambda out: out.put(out.size // 3, np.nan)), "NaN"),
    "wrong shape": (then(lambda out: out[..., :-1, :]), "shape"),
    "wrong dtype": (then(lambda out: out.astype(np.float64)), "dtype"),
    "no array": (lambda case: lambda *inputs: None, "NoneType"),
    "remembered output": (remembering, "on new inputs"),
    "changed input": (scribbling, "changed its input"),
}
WRONG_IN_FLOAT32 = {
    "slightly wrong scale": (then(lambda out: out * np.float32(1.001)), "relative error"),
    "slightly bad edge row": (scale_row(-1, 1.01), "relative error"),
    "slightly bad inner row": (scale_row(5, 1.01), "relative error"),
    "float16 inside": (rounding(np.float16), "relative error"),
    "bfloat16 inside": (rounding(ml_dtypes.bfloat16), "relative error"),
}


@pytest.mark.parametrize("case", [*SMALL, *HALF, *SAMPLED], ids=lambda case: f"{case.workload}:{case.name}")
def test_wrong_kernels_are_caught(problems, case):
    faults = WRONG | (WRONG_IN_FLOAT32 if case.dtype == "float32" else {})
    honest, *found = problems(case, right, *(set_up for set_up, _ in faults.values()))
    assert honest is None
    assert {
        name: text for (name, (_, cause)), text in zip(faults.items(), found, strict=True) if cause not in str(text)
    } == {}


@pytest.mark.parametrize("case", SAMPLED, ids=lambda case: case.workload)
def test_large_cases_really_are_sampled_or_projected(case):
    assert case.oracle(case.inputs(0))[0].expected.size < np.prod(case.output_shape) / 10


@pytest.mark.parametrize("row", [333, 777, 1111])
def test_a_bad_row_is_caught_between_the_sampled_ones(problems, row):
    assert "relative error" in problems(SAMPLED[2], scale_row(row, 1.01))[0]


@pytest.mark.parametrize("case", [*SMALL[2:], *SAMPLED[2:]], ids=lambda case: case.workload)
def test_each_input_matters(problems, case):
    assert all(problems(case, *map(ignoring, range(len(case.inputs(0))))))


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("case", [*SMALL, *SAMPLED], ids=lambda case: case.workload)
def test_an_unwritten_tile_is_caught_although_its_memory_held_the_answer(problems, case, timed):
    scratch = np.empty(case.output_shape, np.float32)  # an allocator at its worst: one block, never poisoned

    def writing(rows):
        def set_up(case):
            function = right(case)

            def run(*inputs):
                scratch[..., rows, :] = function(*inputs)[..., rows, :]
                return scratch.copy()

            return run

        return set_up

    whole, lazy = problems(case, writing(slice(None)), writing(slice(-4)), timed=timed)
    assert whole is None
    assert "relative error" in lazy


def test_rows_that_should_be_zero_must_still_be_written(problems):
    def lazy(case):
        function, out = right(case), np.zeros(case.output_shape, np.float32)

        def run(*inputs):
            out[:, :, 1:] = function(*inputs)[:, :, 1:]
            return out

        return run

    assert "unwritten" in problems(SMALL[4], lazy)[0]


@pytest.mark.parametrize("length", [90, 1500])
@pytest.mark.parametrize(
    ("mask", "mistake"),
    [
        ({"mask": "causal"}, {"mask": "window", "window": 9999, "lookahead": 1}),
        ({"mask": "window", "window": 40}, {"window": 41}),
        ({"mask": "window", "window": 40}, {"window": 39}),
        ({"mask": "block-sparse", "block_size": 8, "local_blocks": 4}, {"local_blocks": 5}),
        ({}, {"kv_lens": (89,)}),
        ({"rotary": "half"}, {"rotary": "interleaved"}),
    ],
)
def test_a_mask_off_by_one_is_caught(problems, length, mask, mistake):
    case = Attention(heads=1, q_len=length, kv_len=length, head_dim=16, **mask)
    assert "relative error" in problems(case, lambda case: right(dataclasses.replace(case, **mistake)))[0]


@pytest.mark.parametrize("case", [SMALL[4], SAMPLED[3]], ids=["small", "projected"])
def test_a_decay_mask_that_keeps_the_diagonal_is_caught(problems, case):
    def set_up(case):
        function = right(case)
        return lambda q, v, decay: function(q, v, decay) + (q * q).sum(-1, keepdims=True) * v

    assert "relative error" in problems(case, set_up)[0]


@pytest.mark.parametrize(("length", "dtype", "logits"), [(1500, "float32", "normal"), (1500, "bfloat16", "negative")])
def test_one_padded_key_given_weight_is_caught(problems, length, dtype, logits):
    def padding(case):
        function = right(dataclasses.replace(case, kv_len=length + 1, capacity=length + 1))
        return lambda q, *kv: function(q, *(np.concatenate([x, 0 * x[:, :, :1]], 2).astype(q.dtype) for x in kv))

    case = Attention(heads=1, q_len=length, kv_len=length, head_dim=16, dtype=dtype, logits=logits)
    assert "relative error" in problems(case, padding)[0]


def test_a_cache_is_checked_when_it_is_returned(problems):
    def caching(newest):
        def set_up(case):
            def run(q, k, v):
                caches = np.full((2, 1, 4, case.capacity, 64), np.nan, np.float32)
                caches[..., :9, :] = k, v
                caches[0, ..., 8, :] *= newest
                return right(case)(q, k, v), *caches

            return run

        return set_up

    kept, stale = problems(Attention(q_len=1, kv_len=9, capacity=16), caching(1), caching(0))
    assert kept is None
    assert stale.startswith("key cache has relative error")


@pytest.mark.parametrize("scale", [1, 8, 100])
def test_large_logits_do_not_excuse_a_wrong_answer(problems, scale):
    case = Attention(heads=1, q_len=32, kv_len=32, head_dim=128, scale=scale, dtype="bfloat16")
    found = problems(case, right, then(np.zeros_like), then(lambda out: (out * 1.08).astype(out.dtype)))
    assert [bool(problem) for problem in found] == [False, True, True]


def test_a_declared_precision_moves_the_limit(problems):
    def declaring(precision):
        return lambda case: Plan(rounding(ml_dtypes.bfloat16)(case), precision=precision)

    assert [bool(found) for found in problems(SMALL[0], declaring("bfloat16"), declaring("float16"))] == [False, True]


def test_a_binding_may_copy_and_an_output_may_be_an_input(problems):
    def copying(declared):
        return lambda case: Plan(bind=lambda x: (lambda xt: lambda: xt.T @ xt)(x.T.copy()), copies=declared)

    declared, undeclared = problems(SMALL[0], copying(True), copying(False), timed=True)
    assert declared is None
    assert "Plan(copies=True)" in undeclared
    assert problems(Attention(q_len=1, kv_len=1), lambda case: lambda q, k, v: v, timed=True) == [None]


class Stepwise(np.ndarray):
    """Sums each product backwards in chunks, and rounds every intermediate to `storage`, as an eager GPU would."""

    storage = np.float32

    def __array_ufunc__(self, ufunc, method, *inputs, out=None, **options):
        inputs = [np.asarray(x) if isinstance(x, np.ndarray) else x for x in inputs]
        if ufunc is np.matmul:
            a, b = inputs
            result = sum(a[..., i : i + 7] @ b[..., i : i + 7, :] for i in reversed(range(0, a.shape[-1], 7)))
        else:
            result = getattr(ufunc, method)(*inputs, **options)
        return result.astype(self.storage).astype(np.float32).view(type(self))


def stepwise(case):
    storage = np.dtype(getattr(ml_dtypes, case.dtype, case.dtype))
    kind = type("Stored", (Stepwise,), {"storage": storage})
    whole = {"softmax": kernels.FRAMEWORK.softmax, "norm": kernels.FRAMEWORK.norm}
    fused = {name: lambda x, f=f: f(np.asarray(x)).view(kind) + 0 for name, f in whole.items()}
    function = plain.FORMULAS[case.workload](case, dataclasses.replace(kernels.FRAMEWORK, **fused))

    def run(*inputs):
        return np.asarray(function(*(x.astype(np.float32).view(kind) if x.ndim > 1 else x for x in inputs))).astype(
            storage
        )

    return run


@pytest.mark.parametrize(
    "case",
    [
        *(
            dataclasses.replace(case, dtype=dtype)
            for dtype in ("float32", "bfloat16")
            for case in [
                Gram(rows=20, cols=50),
                NewtonSchulz(rows=32, cols=48),
                Attention(heads=1, q_len=20, kv_len=30, head_dim=16, mask="causal", rotary="half"),
                Attention(heads=1, q_len=20, kv_len=30, head_dim=16, logits="negative"),
                DecayAttention(time=20, latent=30, embd=8),
                # One number, which may come out near zero by chance.
                Attention(heads=1, q_len=1, kv_len=9, head_dim=4, value_dim=1),
                DecayAttention(time=2, latent=20, embd=1),
            ]
        ),
        NewtonSchulz(rows=32, cols=48, spectrum="rank-8"),
        NewtonSchulz(rows=32, cols=32, steps=10),
        NewtonSchulz(rows=16, cols=16, dtype="bfloat16"),
        NewtonSchulz(rows=2, cols=9, dtype="float16"),
    ],
    ids=lambda case: f"{case.workload}:{case.name}",
)
def test_another_summation_order_passes_on_200_seeds(problems, case):
    found = {seed: problems(dataclasses.replace(case, seed=seed), stepwise)[0] for seed in range(200)}
    assert {seed: problem for seed, problem in found.items() if problem} == {}


def test_tuned_decoding_reads_long_runs_in_place(problems):
    case = Attention(heads=8, kv_heads=2, q_len=2, kv_len=3000, head_dim=8, mask="block-sparse", local_blocks=2)
    assert problems(case, lambda case: kernels.tuned_attention(case, 128)) == [None]


sizes = st.integers(1, 70)


@given(
    st.fixed_dictionaries(
        {
            "q_len": sizes,
            "kv_heads": st.sampled_from([1, 2, 6]),
            "kv_lens": st.none() | st.tuples(sizes, sizes),
            "mask": st.sampled_from(["full", "causal", "window", "block-sparse"]),
            **dict.fromkeys(("window", "block_size", "local_blocks", "vert_stride", "layouts"), st.integers(1, 9)),
        }
    ),
    st.sampled_from([4, 16, 128]),
)
def test_tuned_attention(problems, params, tile):
    case = Attention(batch=2, heads=6, kv_len=70, head_dim=8, **params)
    assert problems(case, right, lambda case: kernels.tuned_attention(case, tile)) == [None, None]
