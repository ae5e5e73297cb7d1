"""The kernels as functions of tensors. Arguments are checked once for each layout, and named as in the workloads.

Triton is imported only when a call is planned, since every worker imports this package, and some have no Triton.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kernelmark.errors import unknown
from kernelmark.workloads import Attention, DecayAttention
from kernelmark.workloads.mask_pattern import LONGEST
from kernelmark.workloads.parameters import parse
from kernelmark_cuda.attend import chunking, tiling
from kernelmark_cuda.plans import Run, planned

Options = tuple[tuple[str, Any], ...]

_FLOATS = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}
MASK_OPTIONS = {f.name: f.metadata["when"][1] for f in Attention.parameters() if f.metadata["when"]}


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    mask: str = "full",
    scale: float | None = None,
    kv_lens: Tensor | Sequence[int] | None = None,
    rotary: str = "none",
    **options: Any,
) -> Tensor:
    """softmax(scale · q kᵀ under the mask) v, for tensors of shape (batch, heads, length, width).

    The queries are the last positions of the sequence, and a query that sees no key gives zeros.

    - `mask`: `full`, `causal`, `window` (with `window` and `lookahead`), or `block-sparse` (with `block_size`,
      `local_blocks`, `vert_stride` and `layouts`).
    - `kv_lens`: the keys in each batch row; those beyond are never read. A tensor is read on the device.
    - `rotary`: `half` or `interleaved` rotates the queries and as many of the newest keys, by the rows of `cos` and
      `sin` at their positions. Earlier keys count as rotated already.
    - Any other option is part of a configuration, as `kernelmark tune` prints it.
    """
    _require_tensors(q=q, k=k, v=v, cos=cos, sin=sin)
    if not isinstance(mask, str):
        raise TypeError(f"mask must be the name of a mask, such as 'causal', not a {type(mask).__name__}")
    if isinstance(kv_lens, Tensor):
        kv_lens = kv_lens.contiguous()
    elif kv_lens is not None:
        lengths = parse("kv_lens", list(kv_lens), tuple[int, ...], least=0)
        if k.dim() == 4 and max(lengths, default=0) > k.shape[2]:
            raise ValueError(f"kv_lens can't exceed the {k.shape[2]} keys that k has: {list(lengths)}")
        kv_lens = torch.tensor(lengths, dtype=torch.int32, device=q.device)
    return planned(_plan_attention, (q, k, v, cos, sin, kv_lens), mask, scale, rotary, tuple(options.items()))


def decay_attention(q: Tensor, v: Tensor, decay: Tensor, **config: Any) -> Tensor:
    """out_i = Σ_{j<i} (q_i · q_j) · decay^(i−j) · v_j.

    `q` is (batch, heads, time, latent), `v` is (batch, heads or 1, time, embd), and `decay` is (heads,), from 0 to 1.
    `config` is a configuration, as `kernelmark tune` prints it.
    """
    _require_tensors(q=q, v=v, decay=decay)
    return planned(_plan_decay, (q, v, decay), tuple(config.items()))


def _plan_attention(
    q: Tensor, k: Tensor, v: Tensor, cos: Any, sin: Any, kv_lens: Any, mask: str, scale: Any, rotary: str, more: Options
) -> Run:
    from kernelmark_cuda import launch
    from kernelmark_cuda.attend import softmax

    dtype = _require_alike(q=q, k=k, v=v)
    (batch, heads, q_len, head_dim), (_, kv_heads, kv_len, value_dim) = q.shape, v.shape
    _require_shape("k", k, (batch, k.shape[1], k.shape[2], head_dim), "to suit q")
    _require_shape("v", v, (*k.shape[:3], value_dim), "to suit k")
    _require_device(q, cos=cos, sin=sin, kv_lens=kv_lens)
    if kv_lens is not None:
        _require_shape("kv_lens", kv_lens, (batch,), "with one length for each batch row")
        if kv_lens.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"kv_lens must be int32 or int64, not {kv_lens.dtype}")
    if 0 in (batch, heads, q_len, kv_len, value_dim):
        return lambda q, *_: q.new_zeros(batch, heads, q_len, value_dim)

    config = dict(more)
    for name in config.keys() - MASK_OPTIONS.keys() - tiling.LEGAL.keys():
        raise unknown("option", name, [*MASK_OPTIONS, *tiling.LEGAL])
    params = {name: config.pop(name) for name in MASK_OPTIONS if name in config}
    case = Attention.create(
        {"batch": batch, "heads": heads, "kv_heads": kv_heads, "q_len": q_len, "kv_len": kv_len, "dtype": dtype}
        | {"head_dim": head_dim, "value_dim": value_dim, "mask": mask, "rotary": rotary, **params}
        | ({} if scale is None else {"scale": scale})
    )
    for name in params:
        if MASK_OPTIONS[name] != case.mask:
            raise ValueError(f"{name} needs mask={MASK_OPTIONS[name]!r}, not {mask!r}")
    for name, table in {"cos": cos, "sin": sin}.items():
        if (table is None) != (case.rotary == "none"):
            raise ValueError("cos and sin go together with rotary='half' or rotary='interleaved'")
        if table is not None:
            rows = max(kv_len, table.shape[0] if table.dim() else 0)
            _require_shape(name, table, (rows, head_dim // 2), "with a row for each position")
    launch.admit(case)
    return softmax.prepare(case, tiling.choose(case, launch.card(q.device), **config), q, k, v, cos, sin, kv_lens)


def _plan_decay(q: Tensor, v: Tensor, decays: Tensor, config: Options) -> Run:
    from kernelmark_cuda import launch
    from kernelmark_cuda.attend import decay

    dtype = _require_alike(q=q, v=v)
    (batch, heads, time, latent), (_, value_heads, _, embd) = q.shape, v.shape
    _require_shape("v", v, (batch, 1 if value_heads == 1 else heads, time, embd), "to suit q")
    _require_shape("decay", decays, (heads,), "with one value for each head")
    _require_device(q, decay=decays)
    if 0 in (*q.shape, embd):
        return lambda q, *_: q.new_zeros(batch, heads, time, embd)
    sizes = {"batch": batch, "heads": heads, "value_heads": value_heads, "time": time, "latent": latent, "embd": embd}
    case = DecayAttention.create(sizes | {"dtype": dtype})
    launch.admit(case)
    return decay.prepare(case, chunking.choose(case, launch.card(q.device), **dict(config)), q, v, decays)


def _require_tensors(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            if tensor is not None or name not in ("cos", "sin"):
                raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
        elif tensor.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(
                f"{name} requires gradients, but this kernel is forward only; use torch.no_grad() or {name}.detach()"
            )


def _require_alike(**tensors: Tensor) -> str:
    """Returns the name of their dtype."""
    q = tensors["q"]
    if q.dtype not in _FLOATS:
        raise TypeError(f"q must be float32, float16 or bfloat16, not {q.dtype}")
    for name, tensor in tensors.items():
        if tensor.dtype != q.dtype:
            raise TypeError(f"{name} is {tensor.dtype}, but q is {q.dtype}")
        if tensor.dim() != 4 or max(tensor.shape) > LONGEST:
            raise ValueError(
                f"{name} must be (batch, heads, length, width), each at most 2²⁹, not {tuple(tensor.shape)}"
            )
    _require_device(q, **{name: tensor for name, tensor in tensors.items() if name != "q"})
    return _FLOATS[q.dtype]


def _require_shape(name: str, tensor: Tensor, shape: tuple[int, ...], why: str) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {shape} {why}, not {tuple(tensor.shape)}")


def _require_device(q: Tensor, **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.device != q.device:
            raise ValueError(f"{name} is on {tensor.device}, but q is on {q.device}")
