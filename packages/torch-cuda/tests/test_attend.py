"""Both kernels against the float64 oracle: in the interpreter, or on the GPU where there is one."""

from functools import cache
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelmark_cuda.attend.kernels  # noqa: F401
from kernelmark.backend import Settings
from kernelmark.errors import Unsupported
from kernelmark.measure.parity import Output, judge
from kernelmark.registry import KERNELS
from kernelmark.run.worker.buffers import Buffers
from kernelmark.workloads import Attention, DecayAttention
from kernelmark_cuda.backend import open_backend

SPARSE = {"mask": "block-sparse", "local_blocks": 2}
quickly = settings(derandomize=True, deadline=None, database=None, max_examples=25)


@cache
def backend():
    return open_backend(Settings(device="cuda" if torch.cuda.is_available() else "cpu"))


@pytest.fixture(autouse=True, scope="module")
def _unwritten_memory_is_nan():
    empty = torch.Tensor.new_empty

    def poisoned(*arguments, **options):
        tensor = empty(*arguments, **options)
        return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

    with patch.object(torch.Tensor, "new_empty", poisoned):
        yield


def check(case, **chosen):
    kernel = KERNELS["torch-cuda", case.workload, "triton"]
    plan = kernel.plan(case, backend(), kernel.complete(case, backend(), chosen))
    assert plan.interpreted == (backend().device.kind == "cpu")
    buffers = Buffers(backend(), case)
    buffers.reallocate()
    output = plan.call(*buffers.arrays)
    parity = judge([Output(*backend().download(output))], buffers.draw.references, case.dtype, case.limit(case.dtype))
    assert parity.problem is None
    assert buffers.changed() is None


CONFORMANCE = [
    workload(**params) for workload in (Attention, DecayAttention) for params in workload.suites["conformance"]
] + [Attention(**params) for params in Attention.suites["conformance-backward"]]


@pytest.mark.parametrize("case", CONFORMANCE, ids=lambda case: case.name)
def test_conformance(case):
    if isinstance(case, Attention) and case.head_dim > 256:
        with pytest.raises(Unsupported, match="at most 256 wide"):
            check(case)
    elif case.needed_features:
        with pytest.raises(Unsupported, match="the kernel has no"):
            check(case)
    else:
        check(case)


@st.composite
def attention_cases(draw):
    batch, kv_heads, kv_len = draw(st.integers(1, 2)), draw(st.integers(1, 2)), draw(st.integers(1, 120))
    rotary = draw(st.sampled_from(["none", "none", "half", "interleaved"]))
    q_len = draw(st.integers(1, 40 if rotary == "none" else min(40, kv_len)))
    lengths = st.tuples(*[st.integers(1 if rotary == "none" else q_len, kv_len)] * batch)
    return Attention(
        batch=batch,
        kv_heads=kv_heads,
        heads=kv_heads * draw(st.integers(1, 3)),
        q_len=q_len,
        kv_len=kv_len,
        kv_lens=draw(st.none() | lengths),
        head_dim=draw(st.sampled_from([2, 16, 24])),
        value_dim=draw(st.sampled_from([3, 16, 40])),
        mask=draw(st.sampled_from(["block-sparse", "block-sparse", "window", "causal", "full"])),
        window=draw(st.integers(1, 70)),
        lookahead=draw(st.integers(0, 20)),
        block_size=draw(st.sampled_from([7, 16, 24, 32])),
        local_blocks=draw(st.integers(1, 3)),
        vert_stride=draw(st.integers(1, 4)),
        layouts=draw(st.integers(1, 5)),
        rotary=rotary,
        logits=draw(st.sampled_from(["normal", "negative"])),
        layout=draw(st.sampled_from(["contiguous", "transposed", "packed"])),
        dtype=draw(st.sampled_from(["float32", "float16"])),
    )


TILINGS = st.fixed_dictionaries(
    {"block_q": st.sampled_from([16, 32, 128]), "overlap": st.integers(0, 1)},
    optional={
        "block_heads": st.sampled_from([2, 4]),
        "block_kv": st.sampled_from([16, 32]),
        "splits": st.integers(2, 3),
    },
).filter(lambda tiling: tiling["block_q"] * tiling.get("block_heads", 1) <= 128)


@quickly
@given(attention_cases(), st.just({}) | TILINGS)
def test_any_attention_under_any_tiling(case, tiling):
    check(case, **tiling)


@pytest.mark.parametrize("overlap", [0, 1])
@pytest.mark.parametrize(
    "mask",
    [
        SPARSE | {"vert_stride": 2, "layouts": 2, "rotary": "half"},
        SPARSE | {"vert_stride": 3, "block_size": 24},
        {"mask": "window", "window": 200, "lookahead": 3},
        {"mask": "causal", "kv_len": 130},
    ],
    ids=["striped", "odd blocks", "window", "blind rows"],
)
def test_prefill_through_descriptors(mask, overlap):
    shape = {"heads": 2, "kv_heads": 1, "q_len": 330, "kv_len": 330, "head_dim": 24, "logits": "negative"}
    check(Attention(**shape | mask, dtype="float16"), block_q=128, overlap=overlap)


@pytest.mark.parametrize(
    ("params", "tiling"),
    [
        ({"heads": 8, "vert_stride": 2, "layouts": 3}, {}),  # two layouts share a stripe
        ({"heads": 6, "vert_stride": 4, "layouts": 4}, {"block_heads": 4}),  # the second team is short
        ({"heads": 4, "vert_stride": 2, "layouts": 2}, {"splits": 19}),  # some are empty, and merging takes two rounds
        ({"heads": 2, "q_len": 5, "rotary": "interleaved", "kv_lens": (180,), "vert_stride": 2}, {"splits": 2}),
    ],
)
def test_decode_shares_stripes_between_heads(params, tiling):
    shape = {"kv_heads": 1, "q_len": 1, "kv_len": 200, "head_dim": 16, "block_size": 16}
    check(Attention(**shape | SPARSE | params), **tiling)


@pytest.mark.parametrize(
    "mask",
    [{"mask": "window", "window": 2**31 - 1, "lookahead": 2**31 - 1}, SPARSE | {"local_blocks": 2**31 - 1}],
)
def test_a_reach_beyond_any_length_does_not_overflow(mask):
    check(Attention(heads=1, q_len=20, kv_len=70, head_dim=16, **mask))


@settings(quickly, max_examples=12)
@given(
    st.builds(
        DecayAttention,
        heads=st.integers(1, 2),
        value_heads=st.just(1),
        time=st.integers(1, 200),
        latent=st.integers(1, 70),
        embd=st.integers(1, 40),
        decay=st.sampled_from([0.3, 0.97, 1.0]),
        dtype=st.sampled_from(["float32", "float16"]),
    ),
    st.sampled_from([64, 128, 192]),
    st.sampled_from([1, 1, 2]),
)
def test_any_decay_attention_under_any_chunking(case, chunk, splits):
    check(case, chunk=chunk, splits=splits)


@pytest.mark.parametrize(("time", "latent"), [(70, 260), (3, 2100)])
def test_decay_attention_with_a_program_for_each_row(time, latent):
    check(DecayAttention(time=time, latent=latent, embd=20), splits=256, block_latent=16)


def test_an_illegal_value_refuses_only_its_own_configurations():
    kernel, case = KERNELS["torch-cuda", "attention", "triton"], Attention(q_len=1)
    configs = kernel.configs(case, backend(), {"block_kv": [48, 32]})
    refused = {(config["block_kv"], bool(kernel.illegal(case, backend(), **config))) for config in configs}
    assert refused == {(48, True), (32, False)}


def test_decay_attention_chooses_the_cheaper_form():
    kernel = KERNELS["torch-cuda", "decay-attention", "triton"]
    for params in DecayAttention.suites["decay"]:
        assert kernel.complete(DecayAttention(**params), backend(), {})["chunk"] == params["time"]
    assert kernel.complete(DecayAttention(time=8192, latent=128, embd=128), backend(), {})["chunk"] == 64
