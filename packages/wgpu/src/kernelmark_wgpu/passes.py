"""The dispatches that several kernels share, and how they are sized for a GPU and for a software adapter.

A *quad* is four neighbouring columns. A *team* is `lanes` neighbouring threads that share a sum.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from kernelmark.errors import Unsupported
from kernelmark.registry import Config, Space
from kernelmark_wgpu.arrays import Array, ceil_div
from kernelmark_wgpu.device import Dispatch, WebGPU

TILES, PATCHES = [4, 8, 12, 16], [1, 2, 4]
TRIANGLE_SPACE: Space = {
    "splits": [1, 2, 4, 8, 16, 32, 64, 128],
    "tile": TILES,
    "lanes": lambda backend: [n for n in (1, 2, 4, 8, 16, 32) if n <= (backend.subgroup_size or 8)],
    "patch": PATCHES,
}
_RESIDENT_THREADS = 49_152  # with an 8 × 8 tile each, about what the largest GPUs hold at once
_MOST_SCRATCH = 2**27  # bytes of partial sums that a default may ask for
LOOP_CAP = 65_535  # Mesa 22's software adapter silently ends a thread's loops after this many turns in all


def power_of_two(n: int, least: int, most: int) -> int:
    """The largest that is at most n, kept within bounds."""
    return max(least, min(most, 1 << max(n, 1).bit_length() - 1))


def illegal_sizes(**sizes: Any) -> str | None:
    for name, size in sizes.items():
        if type(size) is not int or size < 1:
            return f"{name} must be a whole number above 0, not {size!r}"
    if sizes["lanes"].bit_count() != 1:
        return f"lanes must be a power of two, not {sizes['lanes']}"
    if sizes.get("tile", 4) % 4:
        return f"tile must be a multiple of 4, not {sizes['tile']}"
    return next((f"{name} can be at most 64" for name in ("tile", "rows") if sizes.get(name, 0) > 64), None)


def illegal_workgroup(backend: WebGPU, threads: int) -> str | None:
    most = min(backend.limits["max-compute-invocations-per-workgroup"], backend.limits["max-compute-workgroup-size-x"])
    return f"a workgroup of {threads:,} threads is past this adapter's {most:,}" if threads > most else None


def loop_cap_fault(backend: WebGPU, turns: float) -> str | None:
    """What explains a wrong answer from a thread that loops this often. Newer versions of Mesa get it right."""
    if backend.software and turns >= LOOP_CAP:
        return f"older versions of Mesa's software adapter end a thread's loops after {LOOP_CAP:,} turns"
    return None


def elementwise(
    backend: WebGPU, pieces: Sequence[str], arrays: Mapping[str, Array], threads: int, **constants: float
) -> Dispatch:
    return backend.assembled(pieces, arrays, ceil_div(threads, 128), THREADS=128, **constants)


def scores(backend: WebGPU, matrices: int, rows: int, columns: int) -> Array:
    """Room for scores, in float32, with rows padded to whole quads."""
    return backend.empty((matrices, rows, 4 * ceil_div(columns, 4)), name="the scores")


def product(backend: WebGPU, a: Array, b: Array, out: Array, *, transposed: bool = False) -> Dispatch:
    """a b, or a bᵀ. Where b has fewer matrices than a, each serves a run of them."""
    m, (k, n) = a.shape[-2], b.shape[:-3:-1] if transposed else b.shape[-2:]
    workgroups = a.matrices * ceil_div(m, 32) * ceil_div(n, 32)
    sizes = {"M": m, "N": n, "K": k, "GROUP": a.matrices // b.matrices, "TRANSPOSED": transposed}
    return backend.assembled(["product"], {"a": a, "b": b, "out": out}, workgroups, **sizes)


def product_fault(backend: WebGPU, depth: int) -> str | None:
    return loop_cap_fault(backend, 6 * depth / 32)


def _in_teams(
    backend: WebGPU,
    pieces: Sequence[str],
    arrays: Mapping[str, Array],
    workgroups: int,
    teams: int,
    lanes: int,
    **constants: float,
) -> Dispatch:
    adding = "lanes_subgroup" if lanes <= max(backend.subgroup_size, 1) else "lanes_memory"
    sizes = {"TEAMS": teams, "LANES": lanes, "LANE_BITS": lanes.bit_length() - 1, "THREADS": teams * lanes}
    return backend.assembled([adding, *pieces], arrays, workgroups, **sizes, **constants)


def _patches(size: int, tile: int, patch: int) -> int:
    side = ceil_div(size, tile * patch)
    return side * (side + 1) // 2


def triangle_default(backend: WebGPU, matrices: int, size: int, depth: int) -> Config:
    """Split the depth until the device is full, while each thread keeps enough work to pay for its team's sum."""
    quads = ceil_div(depth, 4)
    if backend.software:  # every load costs as much as a hundred multiplications, and a workgroup is one core's job
        tile, wanted = 16 if size * depth >= 2**18 else 8, 256 * (os.cpu_count() or 1)
        lanes = min(8, backend.subgroup_size or 1)
        patch = 1 if lanes == 8 else 2 if lanes > 1 else 4
    else:
        tile, wanted = 8, _RESIDENT_THREADS
        crowded = matrices * _patches(size, tile, 1) * 8 >= wanted
        widest = 8 if crowded else max(8, backend.subgroup_size)
        lanes = power_of_two(quads // 4, 4, widest)
        patch = 4 if lanes <= 8 else 2
    tile = min(tile, 4 * ceil_div(size, 4))
    threads = matrices * _patches(size, tile, patch) * patch**2 * lanes
    filling = power_of_two(min(wanted // threads, quads // (4 * lanes)), 1, 256)
    splits = max(filling, ceil_div(2 * quads, lanes * LOOP_CAP))
    return {"splits": splits, "tile": tile, "lanes": lanes, "patch": patch}


def scratch_is_modest(backend: WebGPU, sheets: int, size: int) -> bool:
    return 16 * sheets * size * ceil_div(size, 4) <= min(_MOST_SCRATCH, backend.largest_array)


def triangle(backend: WebGPU, x: Array, splits: int, tile: int, lanes: int, patch: int) -> tuple[Dispatch, Array]:
    """The dispatch that sums the lower triangle of x xᵀ in `splits` parts, and the array that holds them."""
    size, sheets = x.shape[-2], x.matrices * splits
    partials = scores(backend, sheets, size, size)
    arrays, workgroups = {"left": x, "right": x, "out": partials}, sheets * _patches(size, tile, patch)
    sizes = {"SIZE": size, "DEPTH": x.quads, "SPLITS": splits, "PATCH": patch, "ROWS": tile, "QUADS": tile // 4}
    sizes["SHARE"] = ceil_div(tile * tile // 4, lanes)
    return _in_teams(backend, ["dots", "triangle"], arrays, workgroups, patch**2, lanes, **sizes), partials


def blend_teams(backend: WebGPU, width: int, lanes: int) -> int:
    """Teams in a workgroup: enough to hold an output row in a few registers each."""
    quads = ceil_div(width, 4)
    return power_of_two(ceil_div(quads, 4 if backend.software else 2), 8, min(64, 256 // lanes))


def blend_rows(backend: WebGPU, matrices: int, queries: int) -> int:
    """Rows in a workgroup: more share each key and value, and fewer fill the device."""
    wanted = 4 * (os.cpu_count() or 1) if backend.software else 256
    return power_of_two(min(queries, matrices * queries // wanted), 1, 8)


def blend(
    backend: WebGPU,
    pieces: Sequence[str],
    arrays: Mapping[str, Array],
    rows: int,
    teams: int,
    lanes: int,
    **constants: float,
) -> Dispatch:
    """A dispatch whose `pieces` make weights, block by block, for blend.wgsl to apply to `v`."""
    out = arrays["out"]
    queries, span = out.shape[-2], min(ceil_div(out.quads, teams), 4)
    strips = ceil_div(out.quads, teams * span)
    needed, most = 16 * (rows * (teams + 2) + teams * lanes), backend.limits["max-compute-workgroup-storage-size"]
    if needed > most:
        raise Unsupported(f"a workgroup needs {needed:,} bytes of memory, and this adapter has {most:,}")
    sizes = {
        "QUERIES": queries,
        "WIDTH": out.quads,
        "GROUP": out.matrices // arrays["v"].matrices,
        "ROWS": rows,
        "QUADS": 1,
        "SPAN": span,
        "STRIPS": strips,
        "SHARE": ceil_div(rows, lanes),
        "OUTPUT_SHARE": ceil_div(rows * span, lanes),
    }
    workgroups = out.matrices * ceil_div(queries, rows) * strips
    return _in_teams(backend, ["blend", *pieces], arrays, workgroups, teams, lanes, **sizes, **constants)
