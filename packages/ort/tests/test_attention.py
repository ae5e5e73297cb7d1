from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelmark import Unsupported
from kernelmark.measure.parity import judge
from kernelmark.registry import KERNELS
from kernelmark.workloads import Attention, masks
from kernelmark_ort.block_gather import batches

SPARSE = {"mask": "block-sparse", "block_size": 16, "local_blocks": 2, "vert_stride": 4, "layouts": 2}
PUBLISHED = [
    Attention.create(params | {"dtype": dtype})
    for params in Attention.suites["sparse-parity"]
    if params["dtype"] == "float16"
    for dtype in ("float32", "float16")
]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


@pytest.mark.parametrize("case", PUBLISHED, ids=lambda case: case.name)
def test_the_published_parity_matrix(outputs_of, case):
    references = case.oracle(case.inputs(0))
    for name, arrays in (("ort-sparse", 3), ("block-gather", 1)):
        outputs = outputs_of(name, case)
        assert len(outputs) == arrays
        assert judge(outputs, references, case.dtype, case.limit(case.dtype)).problem is None


@pytest.mark.parametrize("case", [case for case in PUBLISHED if case.rotary != "none"], ids=lambda case: case.name)
def test_dropping_rotary_or_swapping_its_kind_fails(outputs_of, case):
    references = case.oracle(case.inputs(0))
    for other in {"none", "half", "interleaved"} - {case.rotary}:
        outputs = outputs_of("ort-sparse", case, built_for=replace(case, rotary=other))
        assert "relative error" in judge(outputs, references, case.dtype, case.limit(case.dtype)).problem


@pytest.mark.parametrize(("name", "mask"), [("ort-sparse", "block-sparse"), ("ort-gqa", "causal")])
def test_the_call_and_not_the_binding_appends_to_the_caches(backend, name, mask):
    case = Attention(q_len=1, kv_len=5, capacity=8, head_dim=16, mask=mask)
    _, _, v = tensors = case.inputs(0)
    call = KERNELS["ort", "attention", name].plan(case, backend, {}).bind(*map(backend.upload, tensors))
    cache = call.inputs[1]
    assert not backend.get(cache)[:, :, 4:].any()
    assert call()[2] is cache
    np.testing.assert_array_equal(backend.get(cache)[:, :, :5], v.values)


@st.composite
def cases(draw, kinds=("full", "causal", "window", "block-sparse")):
    batch, kv_heads, kv_len = draw(st.integers(1, 3)), draw(st.integers(1, 3)), draw(st.integers(1, 96))
    lengths = draw(st.none() | st.tuples(*[st.integers(1, kv_len)] * batch))
    shortest = min(lengths or [kv_len])
    q_len = draw(st.sampled_from([1, shortest]) | st.integers(1, shortest + 8))
    return Attention(
        batch=batch,
        heads=kv_heads * draw(st.integers(1, 4)),
        kv_heads=kv_heads,
        q_len=q_len,
        kv_len=kv_len,
        kv_lens=lengths,
        capacity=kv_len + draw(st.integers(0, 20)),
        head_dim=(head_dim := draw(st.sampled_from([16, 32, 8, 6]))),
        value_dim=draw(st.sampled_from([head_dim] * 4 + [5])),
        mask=draw(st.sampled_from(kinds)),
        window=draw(st.integers(1, 50)),
        lookahead=draw(st.sampled_from([0, 0, 3, 40])),
        block_size=draw(st.sampled_from([16, 1, 4, 7, 64])),
        local_blocks=draw(st.integers(1, 3)),
        vert_stride=draw(st.integers(1, 5)),
        layouts=draw(st.integers(1, 5)),
        rotary=draw(st.sampled_from(["none", "half", "interleaved"])) if q_len <= shortest else "none",
        logits=draw(st.sampled_from(["normal", "negative"])),
        layout=draw(st.sampled_from(["contiguous", "transposed", "packed"])),
        dtype=draw(st.sampled_from(["float32", "float16"])),
    )


@pytest.mark.parametrize("name", ["unfused", "onnx-attention"])
@seeded
@given(case=cases())
def test_the_general_kernels_take_any_case(problem_of, name, case):
    assert problem_of(name, case) is None


@seeded
@given(case=cases(("causal", "window", "block-sparse")), tile=st.integers(5, 70), share=st.booleans())
def test_block_gather_takes_any_mask_and_configuration(problem_of, case, tile, share):
    assert problem_of("block-gather", case, tile=tile, share=share) is None


@pytest.mark.parametrize(
    ("name", "kinds"), [("ort-sparse", ["block-sparse"]), ("ort-gqa", ["window", "causal", "full"])]
)
@seeded
@given(data=st.data())
def test_an_operator_is_right_or_declines_or_has_a_known_fault(backend, problem_of, name, kinds, data):
    case, known_fault = data.draw(cases(kinds)), KERNELS["ort", "attention", name].known_fault
    try:
        problem = problem_of(name, case)
    except Unsupported as reason:
        problem = None if " needs " in str(reason) else reason
    assert problem is None or (known_fault and known_fault(case, backend))


@pytest.mark.parametrize("local_blocks", [1, 2, 8, 32])
def test_block_gathers_work_follows_the_density(local_blocks):
    case = Attention(heads=8, q_len=2048, kv_len=2048, mask="block-sparse", local_blocks=local_blocks)
    computed = sum(len(tile.queries) * 64 * len(tile.blocks) for tiles in batches(case, 64, 1) for tile in tiles)
    # For each query, only half a block beyond the diagonal.
    assert 0 <= computed - masks.visible_pairs(case) <= 0.5 * 64 * case.heads * case.q_len


@pytest.mark.parametrize("name", ["unfused", "onnx-attention", "ort-sparse", "block-gather"])
def test_what_cannot_fit_is_refused_before_it_is_built(backend, outputs_of, monkeypatch, name):
    monkeypatch.setattr(backend, "host_memory", 2**26)
    with pytest.raises(MemoryError, match="needs about"):
        outputs_of(name, Attention(batch=4, heads=32, q_len=8192, kv_len=8192, mask="block-sparse"))


def test_the_cpu_declines_bfloat16(outputs_of):
    with pytest.raises(Unsupported, match="no bfloat16 kernel for SparseAttention"):
        outputs_of("ort-sparse", Attention(q_len=8, kv_len=8, dtype="bfloat16", **SPARSE))


def test_sparse_attention_is_spared_an_out_of_bounds_read(outputs_of):
    with pytest.raises(Unsupported, match="a prompt of one token"):
        outputs_of("ort-sparse", Attention(batch=3, q_len=1, kv_len=1, rotary="half", **SPARSE))
