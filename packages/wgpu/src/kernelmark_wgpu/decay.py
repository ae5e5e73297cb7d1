"""`decay-attention`. With few rows and a deep latent axis nearly all the work is a small triangle of long dot products.

So `fused` cuts the latent axis into `splits` parts, which fill the device, and sums the triangle's tiles alone. A
second dispatch adds the parts, masks, decays and multiplies by v. With `splits`=1 that dispatch finds the scores
itself, and nothing but the output is written, however long the sequence.
"""

from kernelmark.backend import Call
from kernelmark.registry import Config, Plan, Space, kernel
from kernelmark.workloads import DecayAttention
from kernelmark_wgpu import passes
from kernelmark_wgpu.arrays import Array, ceil_div
from kernelmark_wgpu.device import WebGPU

_DEEP = 512  # from this latent width on, storing the scores costs little beside finding them
_SUMMING_LANES = 8


@kernel(
    "decay-attention",
    backend="wgpu",
    baseline=True,
    known_fault=lambda case, backend: passes.product_fault(backend, case.latent),
)
def unfused(case: DecayAttention, backend: WebGPU) -> Plan:
    def bind(q: Array, v: Array, decay: Array) -> Call:
        scores = passes.scores(backend, q.matrices, case.time, case.time)
        out = backend.empty(case.output_shape, case.dtype)
        arrays, threads = {"decay": decay.flat, "out": scores}, q.matrices * case.time * scores.quads
        sizes = {"MATRICES": q.matrices, "HEADS": case.heads, "TIME": case.time}
        steps = [
            passes.product(backend, q, q, scores, transposed=True),
            passes.elementwise(backend, ["decay", "decay_weigh"], arrays, threads, **sizes),
            passes.product(backend, scores, v, out),
        ]
        return backend.launcher(steps, out)

    return Plan(bind=bind)


def _default(case: DecayAttention, backend: WebGPU) -> Config:
    matrices = case.batch * case.heads
    config = passes.triangle_default(backend, matrices, case.time, case.latent)
    config |= {"splits": max(config["splits"], 2), "rows": passes.blend_rows(backend, matrices, case.time)}
    if case.latent >= _DEEP and passes.scratch_is_modest(backend, matrices * config["splits"], case.time):
        return config
    return config | {"splits": 1, "tile": 4, "patch": 1, "lanes": 8 if case.latent >= _DEEP else 4}


def _illegal(
    case: DecayAttention, backend: WebGPU, splits: int, tile: int, lanes: int, patch: int, rows: int
) -> str | None:
    if problem := passes.illegal_sizes(splits=splits, tile=tile, lanes=lanes, patch=patch, rows=rows):
        return problem
    if splits > ceil_div(case.latent, 4):
        return f"latent={case.latent} can't be cut into {splits} parts of four or more"
    teams = patch**2 if splits > 1 else passes.blend_teams(backend, case.embd, lanes)
    return passes.illegal_workgroup(backend, lanes * teams)


def _known_fault(case: DecayAttention, backend: WebGPU, splits: int, lanes: int) -> str | None:
    blocks = ceil_div(case.time, 4 * passes.blend_teams(backend, case.embd, lanes)) if splits == 1 else 1
    return passes.loop_cap_fault(backend, blocks * (case.latent / (4 * splits * lanes) + 4))


_SPACE: Space = {
    **passes.TRIANGLE_SPACE,
    # One dispatch has no use for these two.
    "tile": lambda splits: passes.TILES if splits > 1 else [4],
    "patch": lambda splits: passes.PATCHES if splits > 1 else [1],
    "rows": [1, 4, 8, 16],
}


@kernel("decay-attention", backend="wgpu", space=_SPACE, default=_default, illegal=_illegal, known_fault=_known_fault)
def fused(case: DecayAttention, backend: WebGPU, splits: int, tile: int, lanes: int, patch: int, rows: int) -> Plan:
    def bind(q: Array, v: Array, decay: Array) -> Call:
        out = backend.empty(case.output_shape, case.dtype)
        if splits == 1:
            steps, pieces, arrays, team = [], ["dots", "scores_direct"], {"left": q, "right": q}, lanes
            sizes = {"DEPTH": q.quads}
        else:
            first, partials = passes.triangle(backend, q, splits, tile, lanes, patch)
            steps, pieces, arrays = [first], ["scores_split"], {"partials": partials}
            team, sizes = passes.power_of_two(splits, 1, _SUMMING_LANES), {"SPLITS": splits}
        pieces += ["decay", "decay_fused"]
        arrays |= {"v": v, "decay": decay.flat, "out": out}
        teams = passes.blend_teams(backend, case.embd, team)
        steps.append(passes.blend(backend, pieces, arrays, rows, teams, team, HEADS=case.heads, **sizes))
        return backend.launcher(steps, out)

    return Plan(bind=bind)
