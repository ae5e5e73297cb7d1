import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend

from kernelmark.backend import Settings
from kernelmark.backends.torch import sdpa
from kernelmark.errors import Unsupported
from kernelmark.workloads import Attention
from kernelmark_mps.backend import open_backend


@st.composite
def cases(draw):
    small = st.integers(1, 4)
    batch, kv_heads, q_len, kv_len = draw(small), draw(small), draw(st.integers(1, 20)), draw(st.integers(1, 40))
    kv_lens = draw(st.none() | st.tuples(*[st.integers(1, kv_len)] * batch))
    return Attention(
        batch=batch,
        heads=kv_heads * draw(small),
        kv_heads=kv_heads,
        q_len=q_len,
        kv_len=kv_len,
        kv_lens=kv_lens,
        head_dim=16,
        value_dim=draw(st.sampled_from([16, 8])),
        mask=draw(st.sampled_from(["full", "causal", "window", "block-sparse"])),
        window=draw(st.integers(1, 45)),
        lookahead=draw(st.sampled_from([0, 0, 2, 50])),
        **{name: draw(small) for name in ("block_size", "local_blocks", "vert_stride", "layouts")},
        rotary=draw(st.sampled_from(["none", "half", "interleaved"])) if q_len <= min(kv_lens or [kv_len]) else "none",
        layout=draw(st.sampled_from(["contiguous", "transposed", "packed"])),
    )


@settings(derandomize=True, max_examples=200, deadline=None)
@given(cases())
def test_any_attention_matches_the_oracle(check, case):
    assert check(case, "sdpa").parity.problem is None


@pytest.mark.parametrize(
    "params",
    Attention.suites["conformance"] + Attention.suites["conformance-backward"],
    ids=lambda params: Attention(**params).name,
)
def test_conformance(backend, check, params):
    case = Attention(**params)
    if case.lse:
        with pytest.raises(Unsupported, match="no log-sum-exp"):
            check(case, "sdpa")
    else:
        assert check(case, "sdpa").parity.problem is None or sdpa.known_fault(case, backend)


@pytest.mark.parametrize(
    ("params", "form"),
    [
        ({}, "none"),
        ({"mask": "causal", "q_len": 1}, "none"),
        ({"mask": "window", "window": 5, "q_len": 1}, "none"),
        ({"kv_lens": (9,)}, "none"),
        ({"mask": "causal"}, "causal"),
        ({"mask": "window", "window": 16}, "causal"),
        ({"mask": "block-sparse"}, "causal"),
        ({"mask": "causal", "q_len": 4}, "bias"),  # `is_causal` would align it upper-left
        ({"mask": "window", "window": 5}, "bias"),
        ({"batch": 2, "kv_lens": (9, 16)}, "bias"),
    ],
)
def test_a_dense_bias_is_the_last_resort(check, params, form):
    found = check(Attention(**{"q_len": 16, "kv_len": 16} | params), "sdpa")
    assert (found.parity.problem, found.details["mask"]) == (None, form)


def bound(case, pinned=None):
    cpu = open_backend(Settings(device="cpu"))
    plan = sdpa.plan(case, cpu, pinned)
    plan.bind(*map(cpu.upload, case.inputs(0)))
    return plan.details["operator"]


def test_the_operator_that_ran_is_recorded():
    assert bound(Attention()) == "aten::_scaled_dot_product_flash_attention_for_cpu"
    assert bound(Attention(), SDPBackend.MATH) == "math"


def test_a_pinned_operator_declines_with_its_reason_and_leaves_the_others_enabled():
    with pytest.raises(Unsupported, match="same last dimension"):
        bound(Attention(value_dim=24), SDPBackend.FLASH_ATTENTION)
    assert torch.backends.cuda.math_sdp_enabled()
