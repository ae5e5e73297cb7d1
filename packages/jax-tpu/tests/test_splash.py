"""Splash in Pallas's interpreter, against the float64 oracle. No block or shard count divides these lengths."""

from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jax.sharding import PartitionSpec

from kernelmark.workloads import Attention
from kernelmark_tpu import masking
from kernelmark_tpu.splash import splash

MASKS = {
    "full": {},
    "causal": {"mask": "causal"},
    "window": {"mask": "window", "window": 45, "lookahead": 7},
    "block-sparse": {"mask": "block-sparse", "block_size": 16, "local_blocks": 2, "vert_stride": 4, "layouts": 3},
}
PARTITIONS = {
    "replicated": ({"heads": 4, "q_len": 141, "kv_len": 141}, (32, 128, 128)),
    "heads": ({"heads": 8, "q_len": 141, "kv_len": 10_279}, (32, 2048, 1024)),
    "queries": ({"heads": 8, "q_len": 299, "kv_len": 299}, (32, 128, 128)),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("partition", PARTITIONS)
@pytest.mark.parametrize("mesh", [(4, 2, 1), (2, 2, 2)], ids=str)
def test_each_partition_and_mask(backend, parity, mesh, partition, mask):
    shape, blocks = PARTITIONS[partition]
    case = Attention(batch=2, kv_heads=4, head_dim=16, **shape, **MASKS[mask])
    plan = splash(case, backend, *blocks, mesh=mesh)
    assert plan.details["partition"] == partition
    assert plan.details["padded_kv_len"] > case.kv_len
    assert plan.interpreted
    assert parity(case, plan).problem is None
    assert parity(replace(case, logits="negative"), plan).problem is None


def test_unmasked_padding_fails(backend, parity, monkeypatch):
    monkeypatch.setattr(masking, "key_segments", lambda tiling: None)
    case = Attention(batch=2, heads=8, q_len=40, kv_len=250, head_dim=16)
    plan = splash(case, backend, 16, 128, 128)
    normal, negative = parity(case, plan), parity(replace(case, logits="negative"), plan)
    assert "relative error" in normal.problem
    assert 0.01 < normal.rel_error < 0.03  # six keys in 256
    assert negative.rel_error > 0.99


LONG = {"q_len": 21, "kv_len": 10_003}


@pytest.mark.parametrize(
    ("mesh", "params"),
    [
        ((1, 1, 1), {"heads": 2, "dtype": "bfloat16", "mask": "causal", "rotary": "half", "value_dim": 24}),
        ((3, 1, 1), {"heads": 4, "kv_heads": 2, **LONG, **MASKS["block-sparse"]}),  # heads are padded
        ((4, 2, 1), {"heads": 8, "kv_heads": 1, "batch": 3, "kv_lens": (10_003, 5, 700), **LONG}),  # and copied
        ((1, 1, 5), {"heads": 5, "q_len": 290, "kv_len": 9, "mask": "causal"}),  # whole shards see no key
        ((2, 2, 2), {"heads": 8, "batch": 2, "q_len": 30, "kv_lens": (256, 11), **MASKS["window"]}),
        ((7, 1, 1), {"heads": 7, "q_len": 1, "dtype": "float16", "rotary": "interleaved"}),
    ],
)
def test_awkward_meshes_and_cases(backend, parity, mesh, params):
    case = Attention(head_dim=16, **params)
    block_kv = 2048 if case.kv_len > 2048 else 128
    assert parity(case, splash(case, backend, 24, block_kv, block_kv, mesh=mesh)).problem is None


@settings(derandomize=True, deadline=None, max_examples=8, database=None, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=True))
def test_any_case_on_any_mesh(backend, parity, rng):
    kv_len, kv_heads = rng.choice([rng.randint(1, 400), 10_001]), rng.randint(1, 5)
    kv_lens = tuple(rng.randint(1, kv_len) for _ in range(rng.randint(1, 3)))
    shape = {"batch": len(kv_lens), "heads": kv_heads * rng.randint(1, 4), "q_len": rng.randint(1, 70), "head_dim": 8}
    case = Attention(kv_heads=kv_heads, kv_len=kv_len, kv_lens=kv_lens, **shape, **rng.choice([*MASKS.values()]))
    mesh = rng.choice([(1, 1, 2), (2, 1, 1), (1, 3, 1), (3, 1, 2), (2, 2, 1), (5, 1, 1)])
    block_kv = 2560 if kv_len > 400 else 128
    assert parity(case, splash(case, backend, 8 * rng.randint(1, 4), block_kv, block_kv, mesh=mesh)).problem is None


def test_the_output_is_divided_by_queries(backend):
    case = Attention(batch=2, heads=8, q_len=32, kv_len=10_240, head_dim=8)
    call = splash(case, backend, 16, 2048, 2048, mesh=(2, 2, 2)).bind(*map(backend.upload, case.inputs(0)))
    assert call.args[0].sharding.spec == PartitionSpec("data", "tensor", "sequence")
    assert {shard.data.shape for shard in call().addressable_shards} == {(1, 8, 8, 8)}
