"""`attention`. `fused` keeps a block of logits at a time in workgroup memory, and never visits a masked block."""

from math import prod

import numpy as np

from kernelmark.backend import Call
from kernelmark.registry import Config, Plan, kernel
from kernelmark.workloads import Attention
from kernelmark.workloads.mask_pattern import UNBOUNDED, pattern_of
from kernelmark_wgpu import passes
from kernelmark_wgpu.arrays import Array
from kernelmark_wgpu.device import Dispatch, WebGPU


def _mask(case: Attention) -> dict[str, float]:
    """The constants of mask.wgsl, and of the shaders that use it."""
    mask = pattern_of(case)
    everything = case.q_len + case.kv_len

    def bounded(reach: int) -> int:
        return everything if reach == UNBOUNDED else min(reach, everything)

    return {
        "BLOCK": bounded(mask.block),
        "BEHIND": min(bounded(mask.behind), everything // mask.block + 1),
        "AHEAD": bounded(mask.ahead),
        "STRIPED": mask.stride > 0,
        "STRIDE": max(1, mask.stride),  # WGSL refuses a remainder by zero, even in a branch that is never taken
        "LAYOUTS": mask.layouts,
        "SHIFT": mask.shift,
        "SCALE": float(case.scale),
        "HEADS": case.heads,
        "CAPACITY": case.kv_len,
    }


def _prepare(
    case: Attention, backend: WebGPU, q: Array, k: Array, tables: tuple[Array, ...]
) -> tuple[list[Dispatch], Array, Array, Array]:
    """The dispatches that rotate q and k if the case asks for it, q and k after them, and each sequence's length."""
    lengths = backend.constant(np.array(case.lengths, np.int32)).flat
    if not tables:
        return [], q, k, lengths
    steps, rotated = [], []
    for x in (q, k):
        out = backend.empty(x.shape, name="a rotated copy")
        arrays = {"x": x.flat, "cosines": tables[0].flat, "sines": tables[1].flat, "lengths": lengths, "out": out.flat}
        sizes = dict(zip(("BATCH", "HEADS", "LENGTH"), x.shape, strict=False))
        sizes |= {"PAIRS": case.head_dim // 2, "QUERIES": case.q_len}
        sizes |= {"IS_QUERY": x is q, "INTERLEAVED": case.rotary == "interleaved"}
        steps.append(passes.elementwise(backend, ["rotary"], arrays, prod(x.shape) // 2, **sizes))
        rotated.append(out)
    return steps, rotated[0], rotated[1], lengths


def _without_padding(backend: WebGPU, v: Array, lengths: Array) -> tuple[Dispatch, Array]:
    """A weight of zero doesn't hide a NaN."""
    out = backend.empty(v.shape, name="a copy of the values")
    arrays = {"x": v.flat, "lengths": lengths, "out": out.flat}
    sizes = dict(zip(("BATCH", "HEADS", "LENGTH", "COLUMNS"), v.shape, strict=True))
    return passes.elementwise(backend, ["without_padding"], arrays, prod(v.shape), **sizes), out


@kernel(
    "attention",
    backend="wgpu",
    baseline=True,
    known_fault=lambda case, backend: passes.product_fault(backend, case.kv_len),
)
def unfused(case: Attention, backend: WebGPU) -> Plan:
    def bind(q: Array, k: Array, v: Array, *tables: Array) -> Call:
        steps, q, k, lengths = _prepare(case, backend, q, k, tables)
        if case.padding == "nan":
            clearing, v = _without_padding(backend, v, lengths)
            steps.append(clearing)
        scores = passes.scores(backend, q.matrices, case.q_len, case.kv_len)
        out = backend.empty(case.output_shape, case.dtype)
        threads = passes.power_of_two(scores.quads // 2, 8, 128)
        arrays, sizes = {"lengths": lengths, "out": scores}, _mask(case) | {"QUERIES": case.q_len, "THREADS": threads}
        steps += [
            passes.product(backend, q, k, scores, transposed=True),
            backend.assembled(["mask", "attention_softmax"], arrays, q.matrices * case.q_len, **sizes),
            passes.product(backend, scores, v, out),
        ]
        return backend.launcher(steps, out)

    return Plan(bind=bind)


def _default(case: Attention, backend: WebGPU) -> Config:
    rows = passes.blend_rows(backend, case.batch * case.heads, case.q_len)
    if backend.software and case.kv_len * max(case.head_dim, 64) > 2**20:  # stay under the loop cap
        return {"rows": rows, "keys": 128, "lanes": 8}
    lanes = 1 if backend.software else 8 if rows == 1 else 4  # a single row is bound by memory, and wants more loads
    return {"rows": rows, "keys": 4 * passes.blend_teams(backend, case.value_dim, lanes), "lanes": lanes}


def _illegal(backend: WebGPU, rows: int, keys: int, lanes: int) -> str | None:
    if problem := passes.illegal_sizes(rows=rows, keys=keys, lanes=lanes):
        return problem
    if keys % 16:
        return f"keys must be a multiple of 16, not {keys}"
    threads = keys // 4 * lanes
    return f"{threads} threads can't keep {rows} rows" if rows > threads else passes.illegal_workgroup(backend, threads)


def _known_fault(case: Attention, backend: WebGPU, keys: int, lanes: int) -> str | None:
    turns = (case.head_dim + keys) / (4 * lanes) + keys / 8 + 5  # for each block
    return passes.loop_cap_fault(backend, turns * case.kv_len / keys)


_SPACE = {"rows": [1, 4, 8, 16], "keys": [32, 64, 128, 256], "lanes": [1, 2, 4, 8]}


@kernel("attention", backend="wgpu", space=_SPACE, default=_default, illegal=_illegal, known_fault=_known_fault)
def fused(case: Attention, backend: WebGPU, rows: int, keys: int, lanes: int) -> Plan:
    def bind(q: Array, k: Array, v: Array, *tables: Array) -> Call:
        steps, q, k, lengths = _prepare(case, backend, q, k, tables)
        out = backend.empty(case.output_shape, case.dtype)
        pieces, sizes = ["dots", "mask", "attention_fused"], _mask(case) | {"DEPTH": q.quads}
        arrays = {"left": q, "right": k, "v": v, "lengths": lengths, "out": out}
        return backend.launcher([*steps, passes.blend(backend, pieces, arrays, rows, keys // 4, lanes, **sizes)], out)

    return Plan(bind=bind)
