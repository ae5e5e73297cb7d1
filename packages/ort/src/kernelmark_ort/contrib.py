"""`ort-sparse` and `ort-gqa`: ONNX Runtime's own operators, which append to a KV cache in place and attend over it."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from kernelmark.errors import Unsupported
from kernelmark.registry import Plan, kernel
from kernelmark.workloads import Attention, masks
from kernelmark_ort.binding import Host, plan
from kernelmark_ort.cuda import Cuda
from kernelmark_ort.device import Ort
from kernelmark_ort.graph import Graph, Value

_SPARSE_CAPABILITIES = [(7, 5), (8, 0), (8, 6), (8, 9), (9, 0)]


def _insist(op: str, needs: Mapping[str, object]) -> None:
    for need, met in needs.items():
        if not met:
            raise Unsupported(f"{op} needs {need}")


def _tokens_first(x: Host) -> Host:
    """(B, H, L, D) → (B, L, H·D)."""
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def _split(case: Attention, x: Host) -> tuple[Host, Host]:
    """The newest keys or values, and a cache that holds only the earlier ones."""
    cache = np.zeros((case.batch, case.kv_heads, case.capacity, case.head_dim), x.dtype)
    newest = []
    for row, length in enumerate(case.lengths):
        cached = length - case.q_len
        cache[row, :, :cached] = x[row, :, :cached]
        newest.append(x[row, :, cached:length])
    return _tokens_first(np.stack(newest)), cache


def _with_cache(op: str, case: Attention, backend: Ort, integers: Sequence[Any], **attributes: Any) -> Plan:
    """Both operators take q, k, v, the two caches, some `integers` of their own, and then cos and sin."""
    rotary, packed = case.rotary != "none", case.layout == "packed"
    multiple = 16 if rotary else 8
    needs = {
        "value_dim = head_dim": case.value_dim == case.head_dim,
        f"a head_dim that divides by {multiple}": case.head_dim % multiple == 0,
        "at least as many keys as queries": min(case.lengths) >= case.q_len,
    }
    _insist(op, needs)
    graph = Graph(backend.largest_tensor)

    def tokens(heads: int) -> Value:
        return graph.value((case.batch, case.q_len, heads * case.head_dim), case.dtype)

    def caches() -> list[Value]:
        return [graph.value((case.batch, case.kv_heads, case.capacity, case.head_dim), case.dtype) for _ in "kv"]

    heads = [case.heads, case.kv_heads, case.kv_heads]
    past, qkv = caches(), [tokens(count) for count in ([sum(heads)] if packed else heads)]
    tables = [graph.value(table.shape, case.dtype) for table in case.inputs(0)[3:]]
    outputs = [tokens(case.heads), *caches()]
    # The operators read their one scalar on the host, where the session keeps it, and the arrays on the device.
    own = [graph.constant(values, "int32", bound=np.ndim(values) > 0) for values in integers]
    graph.node(
        op,
        [*qkv, *[None] * (3 - len(qkv)), *past, *own, *tables],
        outputs,
        domain="com.microsoft",
        num_heads=case.heads,
        kv_num_heads=case.kv_heads,
        scale=case.scale,
        do_rotary=int(rotary),
        rotary_interleaved=int(case.rotary == "interleaved"),
        **attributes,
    )

    def stage(q: Host, k: Host, v: Host, *tables: Host) -> list[Host]:
        (keys, key_cache), (values, value_cache) = _split(case, k), _split(case, v)
        new = [_tokens_first(q), keys, values]
        return [key_cache, value_cache, *([np.concatenate(new, -1)] if packed else new), *tables]

    def arrange(out: Host, *caches: Host) -> tuple[Host, ...]:
        return out.reshape(case.batch, case.q_len, case.heads, -1).swapaxes(1, 2), *caches

    model, constants = graph.finish([*past, *qkv, *tables], outputs)
    return plan(model, case, backend, stage=stage, constants=constants, in_place={1: 0, 2: 1}, arrange=arrange)


def _require_scores(case: Attention, backend: Ort) -> None:
    if backend.device.kind == "cpu":  # where every score is written out
        backend.require(prod(case.output_shape[:3]) * max(case.lengths) * backend.working_size(case))


def compressed_rows(case: Attention) -> tuple[Host, Host]:
    """Each layout's visible blocks as CSR: where each row of blocks starts, and the columns, padded with zeros."""
    layouts = case.layouts if case.heads % case.layouts == 0 else case.heads  # their number must divide the heads
    starts = np.arange(0, case.capacity, case.block_size)
    seen = masks.visible(case, np.arange(layouts)[:, None, None], starts[:, None], starts)
    rows = np.pad(seen.sum(-1).cumsum(-1), ((0, 0), (1, 0)))
    columns = np.zeros((layouts, rows.max()), np.int32)
    for layout, blocks in enumerate(seen):
        columns[layout, : rows[layout, -1]] = np.nonzero(blocks)[1]
    return rows, columns


def _unequal_lengths(case: Attention, backend: Ort) -> str | None:
    if backend.device.kind == "cpu" and len(set(case.lengths)) > 1:
        return "ONNX Runtime's CPU SparseAttention is wrong for the shorter rows of a batch of unequal lengths"
    return None


@kernel("attention", backend="ort", name="ort-sparse", known_fault=_unequal_lengths)
def sparse_attention(case: Attention, backend: Ort) -> Plan:
    op, longest = "SparseAttention", max(case.lengths)
    needs = {"mask=block-sparse": case.mask == "block-sparse"}
    if isinstance(backend, Cuda):
        needs |= {
            "a GPU of compute capability 7.5, 8.0, 8.6, 8.9 or 9.0": backend.capability in _SPARSE_CAPABILITIES,
            "head_dim=128 and block_size=64 on CUDA": (case.head_dim, case.block_size) == (128, 64),
            # It doesn't check this itself, and would compute the first query alone.
            "a whole prompt or a single token on CUDA": case.q_len in (1, longest),
        }
    elif case.rotary != "none":  # it would read past the end of its positions
        needs["batch=1 to rotate a prompt of one token on the CPU"] = case.batch == 1 or longest > 1
    _insist(op, needs)
    _require_scores(case, backend)
    integers = [*compressed_rows(case), longest, case.lengths]
    return _with_cache(op, case, backend, integers, sparse_block_size=case.block_size)


@kernel("attention", backend="ort", name="ort-gqa")
def group_query_attention(case: Attention, backend: Ort) -> Plan:
    op, longest = "GroupQueryAttention", max(case.lengths)
    looks_ahead = case.q_len > 1 and (case.mask == "full" or case.lookahead > 0)
    needs = {
        "mask=causal, or mask=window with no lookahead": case.mask != "block-sparse" and not looks_ahead,
        "a whole prompt or a single token, unless batch=1": case.batch == 1 or case.q_len in (1, longest),
    }
    _insist(op, needs)
    if case.dtype != "float32":  # which the CPU takes a tile at a time
        _require_scores(case, backend)
    last_positions = [length - 1 for length in case.lengths]
    window = case.window if case.mask == "window" else -1
    return _with_cache(op, case, backend, [last_positions, longest], local_window_size=window)
