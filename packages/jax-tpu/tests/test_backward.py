"""Attention's backward pass and log-sum-exp, through `xla` and through Splash in Pallas's interpreter."""

import pytest

from kernelmark.errors import Unsupported
from kernelmark.workloads import Attention
from kernelmark_tpu import splash
from kernelmark_tpu.lower import lower
from kernelmark_tpu.xla import xla

SHAPE = {"batch": 2, "heads": 4, "kv_heads": 2, "q_len": 270, "kv_len": 300, "head_dim": 16}
BLIND_ROWS = {"mask": "window", "window": 45, "lookahead": 7, "kv_lens": (300, 11)}
SPARSE = {"mask": "block-sparse", "block_size": 16, "local_blocks": 2, "vert_stride": 4, "layouts": 3}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_xla(backend, parity, dtype):
    case = Attention(**SHAPE, **BLIND_ROWS, dtype=dtype, backward=True, lse=True)
    assert parity(case, xla(case, backend)).problem is None


@pytest.mark.parametrize(
    ("mesh", "params"),
    [
        ((1, 2, 2), {"backward": True, **BLIND_ROWS}),
        ((4, 2, 1), {"backward": True, "dtype": "bfloat16", "rotary": "half", **SPARSE}),
        ((2, 2, 1), {"lse": True, **BLIND_ROWS}),
    ],
)
def test_splash(backend, parity, mesh, params):
    case = Attention(**SHAPE, **params)
    assert parity(case, splash.splash(case, backend, 128, 128, 128, mesh=mesh)).problem is None


def test_splash_declines_both_at_once(backend):
    with pytest.raises(Unsupported, match="no backward pass when"):
        splash.splash(Attention(backward=True, lse=True), backend, 128, 128, 128)


def test_the_default_blocks_of_the_backward_pass_lower_for_a_tpu(backend):
    case = Attention(**Attention.suites["splash"][1], mask="causal", backward=True)
    blocks = splash.default(case, backend)
    assert lower(case, (blocks["block_q"], blocks["block_kv"], 128)).count("tpu_custom_call") == 3
    assert "multiple of 128" in splash.illegal(case, backend, 3024, 2048, 1024)
