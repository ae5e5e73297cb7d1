"""The tuning space, and its rule of legality against real lowering for a TPU."""

from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelmark.registry import KERNELS
from kernelmark.workloads import Attention
from kernelmark_tpu import lower, splash

SPLASH = KERNELS["jax-tpu", "attention", "splash"]
FLOAT32, BFLOAT16 = map(Attention.create, Attention.suites["splash"])


def lowers(case, blocks):
    try:
        return "tpu_custom_call" in lower.lower(case, blocks)
    except ValueError as error:
        if "divisible by 8 and 128" not in str(error) and "must be a multiple of" not in str(error):
            raise
        return False


def test_the_published_grid(backend):
    configs = SPLASH.configs(FLOAT32, backend, {})
    assert len(configs) == 3348
    assert sum(not splash.illegal(FLOAT32, backend, **config) for config in configs) == 1728


def test_the_rule_is_what_lowering_enforces(backend):
    """Each block_q of the published grid, with other sizes drawn from it, and then sizes outside it."""
    rng, configs = Random(0), SPLASH.configs(FLOAT32, backend, {})
    sample = [
        rng.choice([tuple(c.values()) for c in configs if c["block_q"] == size])
        for size in splash.query_blocks(FLOAT32)
    ]
    for blocks in [*sample, (512, 3072, 1024), (1024, 1000, 1000), (1024, 1024, 384), (1024, 1024, 64)]:
        assert lowers(rng.choice([FLOAT32, BFLOAT16]), blocks) == (splash.illegal_blocks(*blocks) is None), blocks


@pytest.mark.parametrize(
    ("params", "precision"),
    [
        ({"mask": "causal", "rotary": "half"}, "highest"),
        ({"mask": "window", "lookahead": 64, "kv_lens": (75_600, 70_001), "head_dim": 72}, "default"),
        ({"mask": "block-sparse", "kv_heads": 8, "dtype": "bfloat16"}, "default"),
    ],
)
def test_masks_lower_at_the_published_length(params, precision):
    case = Attention.create(Attention.suites["splash"][0] | params)
    assert "tpu_custom_call" in lower.lower(case, lower.BLOCKS, (2, 2, 2), precision)


def test_lower_prints_one_line(capsys):
    lower.main()
    (line,) = capsys.readouterr().out.splitlines()
    assert "(2, 40, 75600, 128)" in line


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(q_len=st.integers(1, 200_000), kv_len=st.integers(1, 200_000), head_dim=st.integers(1, 4096))
def test_any_shape_has_a_legal_default_and_a_legal_trial(backend, q_len, kv_len, head_dim):
    case = Attention(heads=8, q_len=q_len, kv_len=kv_len, head_dim=head_dim)
    assert splash.illegal(case, backend, **SPLASH.complete(case, backend, {})) is None
    assert any(not splash.illegal_blocks(**config) for config in SPLASH.configs(case, backend, {}))


def test_the_default_on_a_v6e_is_the_published_one(backend):
    v6e = SimpleNamespace(devices=backend.devices, device=SimpleNamespace(name="8 × TPU v6 lite"))
    assert tuple(SPLASH.complete(BFLOAT16, v6e, {}).values()) == (3024, 2048, 1024)


@pytest.mark.parametrize(
    ("chosen", "reason"),
    [
        ({"block_q": 0}, "block_q must be a positive multiple of 8"),
        ({"block_kv": "big"}, "block_kv must be a positive multiple of 128"),
        ({"block_kv": 100}, "block_kv must be a positive multiple of 128"),
        ({"mesh": 8}, "three sizes"),
        ({"mesh": [4, 2, 0]}, "three sizes"),
        ({"mesh": [4, 2, 2]}, "multiply to 16"),
        ({"precision": "best"}, "default or highest"),
    ],
)
def test_bad_options_are_refused_with_a_reason(backend, chosen, reason):
    assert reason in splash.illegal(FLOAT32, backend, **SPLASH.complete(FLOAT32, backend, chosen))
