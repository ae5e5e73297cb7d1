"""Attention's gradients and log-sum-exp: the oracle against autograd, and then right and wrong kernels against it."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from kernelmark.algorithms import plain
from kernelmark.backends.torch import formulas
from kernelmark.errors import Unsupported
from kernelmark.registry import FEATURES, Kernel, Plan, kernel
from kernelmark.run.protocol import Fault
from kernelmark.run.worker.checking import first_check
from kernelmark.workloads import Attention, attention_oracle, reference

DTYPES = ["float32", "bfloat16"]
GROUPED = {"batch": 2, "heads": 4, "kv_heads": 2, "q_len": 70, "kv_len": 70, "head_dim": 16, "backward": True}
SHAPES = [
    {"value_dim": 8, "q_len": 75, "layout": "packed"},
    {"mask": "causal", "kv_lens": (70, 9)},
    {"mask": "causal", "logits": "negative", "kv_len": 260},
    {"mask": "causal", "logits": "huge"},
    {"mask": "window", "window": 9, "lookahead": 2, "rotary": "half", "kv_len": 90, "kv_lens": (90, 71)},
    {"mask": "block-sparse", "block_size": 4, "local_blocks": 2, "vert_stride": 3, "rotary": "interleaved"},
]


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """A large case has its rows sampled and its gradients projected."""
    if request.param == "large":
        monkeypatch.setattr(attention_oracle, "PAIRS_CHECKED", 1)
        monkeypatch.setattr(attention_oracle, "_PAIRS_AT_ONCE", 1000)
        monkeypatch.setattr(reference, "LARGEST_WHOLE", 1000)


@pytest.fixture
def problem(backend, active_case):
    """Of a user's kernel, which is given the right formula to build on."""

    def check(case, build, **options):
        def set_up(case):
            return build(formulas.eager(case, backend))

        mine = Kernel(name="mine", workload="attention", backend="torch-mps", set_up=set_up, **options)
        return first_check(active_case(backend, case), 0, mine, {}, False).parity.problem

    return check


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_oracle_agrees_with_autograd_in_float64(size, shape):
    case = Attention(**GROUPED | shape, lse=True)
    formula = plain.attention(case, replace(formulas.framework("cpu"), float32=torch.float64))
    for draw in (0, *case.exposing_draws()):
        inputs = case.inputs(draw)
        *arrays, cotangent = (torch.tensor(x.values, dtype=torch.float64, requires_grad=True) for x in inputs)
        out, lse = formula(*arrays)
        results = [out, lse, *torch.autograd.grad(out, arrays[:3], cotangent)]
        references = [r for r in case.oracle(inputs) if r.output]
        assert {r.output for r in references} == {1, 2, 3, 4}
        for r in references:
            np.testing.assert_allclose(r.observe(results[r.output].detach().numpy()), r.expected, atol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_right_kernels_pass(check, size, shape, dtype):
    case = Attention(**GROUPED | shape, dtype=dtype)
    assert check(replace(case, lse=True), "eager").parity.problem is None
    assert check(case, "sdpa").parity.problem is None


def test_wide_heads_may_recompute_large_logits_but_not_huge_ones(check):
    case = Attention(heads=1, q_len=300, kv_len=300, head_dim=128, backward=True)
    assert check(case, "sdpa").parity.problem is None
    with pytest.raises(Fault, match="huge logits"):
        check(replace(case, logits="huge"), "sdpa")


def spoiling(position, spoil):
    """A kernel whose output is right, and whose gradient of one input is spoilt."""

    def build(formula):
        def run(*inputs):
            inputs = [x.clone() for x in inputs]
            inputs[position].register_hook(spoil)
            return formula(*inputs)

        return run

    return build


def without_last_row(gradient):
    return torch.cat([gradient[:, :, :-1], 0 * gradient[:, :, -1:]], 2)


def summed_over_the_wrong_heads(formula):
    """Query head h reads key head h // 2, but its gradient goes to key head h % 2."""

    def run(q, k, v):
        right, wrong = k.repeat_interleave(2, 1).detach(), k.repeat(1, 2, 1, 1)
        keys = right + (wrong - wrong.detach())
        return torch.nn.functional.scaled_dot_product_attention(q, keys, v.repeat_interleave(2, 1), is_causal=True)

    return run


FAULTS = {
    "detached output": (lambda formula: lambda *inputs: formula(*inputs).detach(), "the gradient of q"),
    "detached keys": (lambda formula: lambda q, k, v: formula(q, k.detach(), v), "the gradient of k"),
    "last query": (spoiling(0, without_last_row), "the gradient of q .*query 69"),
    "last key": (spoiling(1, without_last_row), "the gradient of k .*key 69"),
    "last value": (spoiling(2, without_last_row), "the gradient of v .*key 69"),
    "wrong heads": (summed_over_the_wrong_heads, "the gradient of k"),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_gradients_are_caught_and_named(problem, size, fault, dtype):
    build, words = FAULTS[fault]
    assert re.search(words, problem(Attention(**GROUPED, mask="causal", dtype=dtype), build))


@pytest.mark.parametrize(
    "spoil",
    [lambda lse: lse / np.log(2), lambda lse: lse.clamp(min=-1e30), lambda lse: lse.bfloat16()],
    ids=["base 2", "finite where no key is seen", "narrow"],
)
def test_a_wrong_log_sum_exp_is_named(problem, size, spoil):
    case = Attention(heads=2, q_len=70, kv_len=60, mask="causal", dtype="bfloat16", lse=True)

    def build(formula):
        return lambda *inputs: (formula(*inputs)[0], spoil(formula(*inputs)[1]))

    assert problem(case, build, features=FEATURES).startswith("the log-sum-exp")


def test_a_layout_of_its_own_suits_lse_but_not_backward(problem):
    def build(formula):
        return Plan(formula, arrange=lambda *outputs: outputs)

    assert problem(Attention(q_len=8, dtype="bfloat16", lse=True), build, features=FEATURES) is None
    with pytest.raises(Unsupported, match="layout"):
        problem(Attention(q_len=8, backward=True), build)


def test_a_kernel_declines_what_is_not_among_its_features(problem):
    with pytest.raises(Unsupported, match="no log-sum-exp"):
        problem(Attention(q_len=8, lse=True), lambda formula: formula)
    with pytest.raises(Unsupported, match="no backward pass"):
        problem(Attention(q_len=8, backward=True), lambda formula: formula, features=())
    with pytest.raises(TypeError, match="any of backward, lse"):
        kernel("attention", features=["gradients"])


def test_the_cost_counts_both_passes():
    case = Attention(heads=2, kv_heads=1, q_len=3, kv_len=5, head_dim=4, backward=True, lse=True)
    assert case.flops() == 6 * 2 * (2 * 3 * 5) * 4  # six products
    assert case.bytes() == 4 * (4 * 24 + 4 * 20 + 6)  # q, out and their gradients; k, v and theirs; lse
