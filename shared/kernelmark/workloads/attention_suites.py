"""Attention's named suites."""

from kernelmark.workloads.case import Params

_SPARSE = {"mask": "block-sparse"}
_SMALL_SPARSE = _SPARSE | {"block_size": 16, "local_blocks": 2, "vert_stride": 4, "layouts": 2}
_HALVES = ("float16", "bfloat16")


def _shape(batch: int, heads: int, q_len: int, kv_len: int, head_dim: int, **more: object) -> Params:
    return {"batch": batch, "heads": heads, "q_len": q_len, "kv_len": kv_len, "head_dim": head_dim, **more}


QUICK = [
    _shape(1, 32, 1, 72, 128),
    _shape(1, 2, 600, 600, 128),
    _shape(1, 4, 512, 512, 64, mask="causal"),
    _shape(1, 4, 512, 512, 64, mask="window", window=128),
    _shape(1, 4, 1024, 1024, 128, kv_heads=1, local_blocks=2, **_SPARSE),
    _shape(1, 8, 1, 4096, 128, kv_heads=2, **_SPARSE),
]

_MASKS: list[Params] = [
    {},
    {"mask": "causal"},
    {"mask": "window", "window": 20},
    {"mask": "window", "window": 9, "lookahead": 5},
    _SMALL_SPARSE,
]
CONFORMANCE = [
    _shape(1, 1, 1, 1, 16),
    *(_shape(1, 2, 131, 131, 32, logits="negative") | mask for mask in _MASKS),
    *(_shape(2, 4, 7, 75, 16, kv_heads=2, kv_lens=(75, 18)) | mask for mask in _MASKS),
    *(_shape(2, 4, 1, 150, 32, kv_heads=1, capacity=160) | mask for mask in _MASKS),
    _shape(1, 2, 40, 40, 32, mask="causal", rotary="half", layout="transposed"),
    _shape(2, 2, 1, 70, 32, rotary="interleaved", capacity=96, **_SMALL_SPARSE),
    _shape(1, 2, 33, 70, 20, scale=0.4),
    *(_shape(1, 2, 70, 70, 64, mask="causal", dtype=dtype) for dtype in _HALVES),
    # Shapes on which PyTorch's MPS kernels have been wrong.
    _shape(1, 2, 24, 9, 32, mask="causal"),  # rows with no visible key: pytorch#156707
    _shape(84, 3, 3, 3, 64, layout="packed"),  # pytorch#181133
    _shape(1, 2, 5, 40, 32, value_dim=24),  # pytorch#176767
    _shape(1, 4, 16, 16, 64, kv_heads=2, mask="window", window=5),  # pytorch#149132
    # ONNX Runtime's CPU SparseAttention mishandles unequal lengths.
    _shape(2, 4, 1, 3, 64, kv_lens=(3, 2), **_SPARSE),
    # Products of -2.45e5 were seen in a served model, below the number that stood in for -inf: flashinfer#4267.
    _shape(1, 2, 5, 70, 32, logits="huge"),
    _shape(1, 2, 40, 40, 32, logits="huge", mask="causal"),
    _shape(1, 2, 9, 70, 64, logits="huge", mask="window", window=20, dtype="bfloat16"),
    # A real cache holds NaN beyond each length, and a weight of 0 doesn't hide it: flash-attention#1745, #2374.
    _shape(2, 2, 1, 70, 32, kv_lens=(70, 19), padding="nan"),
    _shape(2, 2, 7, 70, 32, kv_lens=(33, 66), padding="nan", mask="causal"),
    # Whole tiles of rows with no visible key, long keys, and wide heads.
    _shape(2, 1, 140, 6, 16, kv_lens=(6, 1), mask="window", window=3),
    _shape(1, 2, 1, 4100, 16, kv_heads=1, mask="causal", dtype="float16"),
    _shape(1, 1, 9, 33, 256, mask="causal"),
    _shape(1, 2, 1, 33, 576, kv_heads=1, value_dim=512),
]
# The backward pass and the log-sum-exp: grouped heads, ragged tiles, and rows with no visible key.
CONFORMANCE_BACKWARD = [
    _shape(1, 4, 70, 70, 32, kv_heads=2, mask="causal", rotary="half", dtype="bfloat16", backward=True),
    _shape(2, 2, 24, 40, 16, kv_heads=1, kv_lens=(40, 9), mask="window", window=20, backward=True),
    _shape(2, 2, 24, 40, 16, kv_lens=(40, 9), mask="causal", lse=True),
    _shape(1, 2, 9, 70, 32, dtype="float16", lse=True, backward=True),
]

_PARITY = _SPARSE | {"kv_heads": 4, "local_blocks": 2}
_PARITY_PROMPT = _PARITY | {"capacity": 256, "layouts": 2, "vert_stride": 2, "scale": 1.8 / 128**0.5}
_PARITY_TOKEN = _PARITY | {"capacity": 512, "layouts": 4, "vert_stride": 4}
SPARSE_PARITY = [
    case | {"dtype": dtype}
    for dtype in _HALVES
    for case in [
        *(_shape(3, 8, n, n, 128) | _PARITY_PROMPT for n in (1, 64, 127, 128, 192, 256)),
        *(
            _shape(3, 8, 1, cached + 1, 128, rotary=rotary) | _PARITY_TOKEN
            for rotary in ("none", "half", "interleaved")
            for cached in (1, 63, 64, 127, 128, 511)
        ),
    ]
]


def _sweep(lengths: list[tuple[int, int]]) -> list[Params]:
    return [
        _shape(4, 32, q_len, kv_len, 128, kv_heads=8, capacity=8192, dtype="float16", mask=mask)
        for q_len, kv_len in lengths
        for mask in ("block-sparse", "causal", "window")
    ]


SUITES = {
    "quick": QUICK,
    "conformance": CONFORMANCE,
    "conformance-backward": CONFORMANCE_BACKWARD,
    "sdpa": [_shape(1, 32, 1, 72, 128), _shape(1, 128, 2048, 512, 1024)],
    "sparse-parity": SPARSE_PARITY,
    "sparse-prompt": _sweep([(2**n, 2**n) for n in range(4, 14)]),
    "sparse-token": _sweep([(1, cached + 1) for cached in (*(2**n for n in range(4, 13)), 8191)]),
    "splash": [_shape(2, 40, 75_600, 75_600, 128, dtype=dtype) for dtype in ("float32", "bfloat16")],
}
