"""Launch the product kernel on stacks of matrices, by the fastest path that the card and the operands allow."""

from collections.abc import Sequence

import torch

from kernelmark.algorithms.newton_schulz import Terms
from kernelmark_cuda import launch
from kernelmark_cuda.muon import tiles
from kernelmark_cuda.muon.product_kernel import product, strides_of
from kernelmark_cuda.muon.tiles import Tile

ALIGNMENT = 16  # Triton vectorises an access only where sizes and strides are multiples of this many elements
_WORTH_PACKING = 2**16  # elements, from which unaligned loads cost more than a copy
_SHORTEST_PART = 2048  # of a sum that is cut up


def stack(x: torch.Tensor) -> torch.Tensor:
    """Matrices with exactly one leading dimension: a view, unless several can't be merged."""
    return x[None] if x.ndim == 2 else x.flatten(0, -3)


def padded(size: int) -> int:
    return tiles.ceil_div(size, ALIGNMENT) * ALIGNMENT


def _vectorised(x: torch.Tensor) -> bool:
    odd = [n for n in (*x.shape[1:], *x.stride()) if n % ALIGNMENT]
    return odd == [1] and 1 in x.stride()[1:] and x.data_ptr() % 16 == 0


def _path(x: torch.Tensor) -> str:
    """How the kernel can fetch an operand."""
    # The interpreter takes the 16-bit paths in float32 too, where a tight limit checks them best.
    if x.element_size() > 2 and not launch.INTERPRETED:
        return "scalar"
    if tiles.has_hopper_tiles(launch.card(x.device)):
        if launch.describable(x):
            return "tma"
        if launch.describable(x.mT):
            return "tma-transposed"
    return "pointers" if _vectorised(x) else "scalar"


def choose_tile(a: torch.Tensor, b: torch.Tensor, symmetric: bool) -> Tile:
    paths = {_path(a), _path(b)}
    offered = tiles.SCALAR if "scalar" in paths else tiles.POINTERS if "pointers" in paths else tiles.HOPPER
    batch, rows, depth = a.shape
    return tiles.choose(offered, launch.card(a.device).processors, (batch, rows, b.shape[2], depth), symmetric)


def _source(x: torch.Tensor, path: str, height: int, width: int) -> object:
    if path == "tma":
        return launch.descriptor(x, (1, height, width))
    return launch.descriptor(x.mT, (1, width, height)) if path == "tma-transposed" else x


def chaining(card: launch.Card, wanted: bool) -> dict[str, bool]:
    """The options that let a kernel's launch overlap the kernel before it (programmatic dependent launch)."""
    chained = wanted and card.arch >= 90 and not launch.INTERPRETED
    return {"CHAINED": chained, "launch_pdl": chained}


def multiply(
    a: torch.Tensor,
    b: torch.Tensor,
    outs: tuple[torch.Tensor, ...],
    *,
    symmetric: bool,
    alpha: float = 1.0,
    plus: Terms = (),
    spread: Sequence[float] = (),
    tile: Tile | None = None,
    chained: bool = False,
) -> None:
    """Write alpha · a b + plus, on the current device. The result is cropped to the output's shape.

    With `spread`, the two outputs get that sum plus and minus the terms weighed by it. Outputs share their
    strides, and so do terms.
    """
    card = launch.card(a.device)
    tile = tile or choose_tile(a, b, symmetric)
    batch, rows, cols = outs[0].shape
    a_path, b_path, fringe = _path(a), _path(b), tile.width - tile.body
    count = tiles.count(tile, rows, cols, symmetric)
    # Where several programs fit on a processor, the card's own scheduler overlaps one's stores with another's sums.
    persistent = launch.INTERPRETED or 2 * tile.shared_memory(card, a.element_size()) > card.shared_memory
    programs = min(batch * count, card.processors) if persistent else batch * count
    terms = tuple(term for _, term in plus)
    # The epilogue takes a tile in pieces: none may be wider than high, or overflow the registers.
    heavy = len(outs) > 1 or (len(terms) > 2 and a_path == "pointers")
    crowded = not _vectorised(outs[0]) or (heavy and tile.body > 128)
    piece = min(tile.height, 32 if crowded else 64)
    product[(programs,)](
        _source(a, a_path, tile.height, tile.depth),
        _source(b, b_path, tile.depth, tile.body),
        _source(b, b_path, tile.depth, fringe) if fringe else None,
        *(strides_of(a), strides_of(b), outs, strides_of(outs[0]), alpha),
        *(terms, strides_of(terms[0]) if terms else (), tuple(weight for weight, _ in plus), tuple(spread)),
        *(batch, rows, cols, a.shape[2], count),
        *(tile.height, tile.width, tile.body, tile.depth, piece, a_path, b_path, symmetric),
        num_warps=tile.warps,
        num_stages=tile.stages,
        enable_fp_fusion=True,
        **chaining(card, chained),
    )


def times_transpose(
    x: torch.Tensor, out: torch.Tensor, alpha: float = 1.0, tile: Tile | None = None, chained: bool = False
) -> Tile:
    """Write alpha · x xᵀ, and return the tile used. One long, thin matrix is cut up, or most processors would idle."""
    batch, _, depth = x.shape
    rows = out.shape[1]
    tile = tile or choose_tile(x, x.mT, symmetric=True)
    parts = min(launch.card(x.device).processors // tiles.count(tile, rows, rows, True), depth // _SHORTEST_PART)
    if batch > 1 or parts < 4:
        multiply(x, x.mT, (out,), symmetric=True, alpha=alpha, tile=tile, chained=chained)
        return tile
    length = tiles.ceil_div(depth, parts * tile.depth) * tile.depth
    whole, rest = divmod(depth, length)
    sums = x.new_empty(whole + bool(rest), rows, rows, dtype=torch.float32)
    head, tail = x[0, :, : whole * length].unflatten(1, (whole, length)).transpose(0, 1), x[:, :, whole * length :]
    multiply(head, head.mT, (sums[:whole],), symmetric=True, alpha=alpha, tile=tile)
    if rest:
        multiply(tail, tail.mT, (sums[whole:],), symmetric=True, alpha=alpha, tile=tile)
    out.copy_(sums.sum(0, keepdim=True))
    return tile


def operand(x: torch.Tensor) -> torch.Tensor:
    """A stack as it is, or an aligned copy with zeros around it where that pays."""
    batch, rows, cols = x.shape
    if rows * cols < _WORTH_PACKING or x.element_size() > 2 or _path(x) != "scalar":
        return x
    packed = x.new_zeros(batch, padded(rows), padded(cols))
    packed[:, :rows, :cols] = x
    return packed


def gram(x: torch.Tensor, out: torch.Tensor, tile: Tile | None = None) -> Tile:
    """Write x xᵀ for a stack of matrices that isn't empty. Returns the tile that it used."""
    with launch.on(x.device):
        return times_transpose(operand(x), out, tile=tile)
