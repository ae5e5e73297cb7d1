"""`triton` for `gram` and `newton-schulz`, and the peers that it is measured against."""

from importlib.util import find_spec
from typing import Any

import torch

from kernelmark.algorithms.schedule import Schedule
from kernelmark.backends.torch.device import Torch
from kernelmark.errors import Unsupported
from kernelmark.registry import Plan, kernel
from kernelmark.workloads import Case
from kernelmark.workloads.gram import Gram
from kernelmark.workloads.newton_schulz import NewtonSchulz
from kernelmark_cuda.muon import peers, tiles
from kernelmark_cuda.muon.tiles import Tile
from kernelmark_cuda.plans import Run, planned

AUTO = "auto"  # what the library functions do
SCHEDULES = (AUTO, "paired", "gram", "single")


def _shipped(case: Case, backend: Torch, shape: str) -> Tile:
    """The shipped tile that is nearest to a shape."""
    from kernelmark_cuda.launch import card

    offered = tiles.HOPPER if tiles.has_hopper_tiles(card(backend.torch_device)) else tiles.POINTERS
    area = Tile.parse(shape, depth=16, stages=1, warps=1).area
    return min(tiles.SCALAR if case.dtype == "float32" else offered, key=lambda tile: abs(tile.area - area))


def _tile(case: Case, backend: Torch, tile: str, **settings: Any) -> Tile | None:
    """Settings left at `auto` follow the nearest shipped tile. Raises `ValueError` for what can't be a tile."""
    chosen = {name: value for name, value in settings.items() if value != AUTO}
    if tile == AUTO:
        if chosen:
            raise ValueError(f"{' and '.join(chosen)} can only be set with a tile, such as tile=128x128")
        return None
    nearest = _shipped(case, backend, tile)
    return Tile.parse(tile, **{name: getattr(nearest, name) for name in settings} | chosen)


def _illegal(
    case: Case, backend: Torch, tile: str, depth: Any, stages: Any, warps: Any, schedule: str = AUTO, graph: Any = True
) -> str | None:
    if find_spec("triton") is None:
        return "needs Triton: pip install triton"
    from kernelmark_cuda.launch import card

    if schedule not in SCHEDULES or graph not in (True, False):
        return f"schedule must be one of {', '.join(SCHEDULES)}, and graph true or false"
    try:
        chosen = _tile(case, backend, tile, depth=depth, stages=stages, warps=warps)
        return chosen.too_large(card(backend.torch_device), case.item_size) if chosen else None
    except (ValueError, Unsupported) as error:
        return str(error)


def _unless_auto(*values: int) -> Any:
    return lambda tile: [AUTO] if tile == AUTO else values


def _defaults() -> dict[str, Any]:
    return dict.fromkeys(_TILES, AUTO)


_TILES = {
    "tile": [AUTO, "64x64", "64x80", "64x128", "64x144", "128x128", "128x144", "128x256", "128x272"],
    "depth": _unless_auto(32, 64, 128),
    "stages": _unless_auto(3, 4, 5, 6),
    "warps": _unless_auto(4, 8),
}


@kernel("gram", backend="torch-cuda", name="triton", space=_TILES, default=_defaults, illegal=_illegal)
def gram(case: Gram, backend: Torch, **config: Any) -> Plan:
    from kernelmark_cuda import launch
    from kernelmark_cuda.muon import product

    launch.admit(case)
    tile = _tile(case, backend, **config)
    used: dict[str, Any] = {}

    def prepare(x: torch.Tensor) -> Run:
        run, chosen = product.prepare_new_gram(x, tile)
        used.update(vars(chosen))
        return run

    return Plan(lambda x: planned(prepare, (x,)), interpreted=launch.INTERPRETED, details=used)


@kernel(
    "newton-schulz",
    backend="torch-cuda",
    name="triton",
    space={"schedule": SCHEDULES[:3], **_TILES},
    default=_defaults,
    illegal=_illegal,
)
def newton_schulz(case: NewtonSchulz, backend: Torch, schedule: str, graph: bool = True, **config: Any) -> Plan:
    from kernelmark_cuda import launch
    from kernelmark_cuda.muon import replay
    from kernelmark_cuda.muon.newton_schulz import orthogonalise
    from kernelmark_cuda.muon.product import stack

    launch.admit(case)
    tile = _tile(case, backend, **config)
    if schedule == AUTO:
        schedule = Schedule.choose(case.rows, case.cols, case.steps, pairs=True).name
    dtype = torch.float32 if case.dtype == "float32" else torch.float16
    graphs = replay.Graphs() if graph else None  # its own, so that they are freed with it and no budget is shared

    def call(g: torch.Tensor) -> torch.Tensor:
        out = g.new_empty(g.shape)
        orthogonalise(stack(g), stack(out), case.steps, dtype=dtype, schedule=schedule, tile=tile, graphs=graphs)
        return out

    return Plan(call, interpreted=launch.INTERPRETED, details={"schedule": schedule})


kernel("gram", backend="torch-cuda", name="flash-muon")(peers.flash_muon_gram)
kernel("newton-schulz", backend="torch-cuda", name="flash-muon")(peers.flash_muon_newton_schulz)
kernel("gram", backend="torch-cuda", name="emerging-optimizers")(peers.emerging_gram)
kernel("newton-schulz", backend="torch-cuda", name="emerging-optimizers")(peers.emerging_newton_schulz)
