"""Launch the product kernel on stacks of matrices, by the fastest path that the card and the operands allow."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from kernelmark.algorithms.newton_schulz import Terms
from kernelmark_cuda import launch
from kernelmark_cuda.muon import tiles
from kernelmark_cuda.muon.product_kernel import product, strides_of
from kernelmark_cuda.muon.tiles import Tile
from kernelmark_cuda.plans import Run, planned
from kernelmark_cuda.relaunch import Launch

Tensors = tuple[torch.Tensor, ...]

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


def _source(x: torch.Tensor, path: str, height: int, width: int) -> Callable[[torch.Tensor], object]:
    """A function from an operand like x to the kernel's argument for it."""
    if path == "tma":
        return launch.describer(x, (1, height, width))
    if path == "tma-transposed":
        return launch.describer(x.mT, (1, width, height))
    return lambda operand: operand


def chaining(card: launch.Card, wanted: bool) -> dict[str, bool]:
    """The options that let a kernel's launch overlap the kernel before it (programmatic dependent launch)."""
    chained = wanted and card.arch >= 90 and not launch.INTERPRETED
    return {"CHAINED": chained, "launch_pdl": chained}


class _Recipe(NamedTuple):
    """All that a product depends on, apart from its tensors. `multiply` explains each."""

    symmetric: bool
    alpha: float = 1.0
    weights: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()
    tile: Tile | None = None
    chained: bool = False


def _prepare(recipe: _Recipe, a: torch.Tensor, b: torch.Tensor, outs: Tensors, terms: Tensors) -> Run:
    """A function of tensors like `a, b, outs, terms`. It takes only their addresses, so any view of them will do."""
    card = launch.card(a.device)
    tile = recipe.tile or choose_tile(a, b, recipe.symmetric)
    batch, rows, cols = outs[0].shape
    a_path, b_path, fringe = _path(a), _path(b), tile.width - tile.body
    count = tiles.count(tile, rows, cols, recipe.symmetric)
    # Where several programs fit on a processor, the card's own scheduler overlaps one's stores with another's sums.
    persistent = launch.INTERPRETED or 2 * tile.shared_memory(card, a.element_size()) > card.shared_memory
    # The epilogue takes a tile in pieces: none may be wider than high, or overflow the registers.
    heavy = len(outs) > 1 or (len(terms) > 2 and a_path == "pointers")
    crowded = not _vectorised(outs[0]) or (heavy and tile.body > 128)
    kernel = Launch(
        product,
        min(batch * count, card.processors) if persistent else batch * count,
        a.device,
        a_strides=strides_of(a),
        b_strides=strides_of(b),
        out_strides=strides_of(outs[0]),
        term_strides=strides_of(terms[0]) if terms else (),
        alpha=recipe.alpha,
        weights=recipe.weights,
        spreads=recipe.spread,
        batch=batch,
        rows=rows,
        cols=cols,
        depth=a.shape[2],
        tiles=count,
        HEIGHT=tile.height,
        WIDTH=tile.width,
        BODY=tile.body,
        DEPTH=tile.depth,
        PIECE=min(tile.height, 32 if crowded else 64),
        A=a_path,
        B=b_path,
        SYMMETRIC=recipe.symmetric,
        num_warps=tile.warps,
        num_stages=tile.stages,
        **chaining(card, recipe.chained),
    )
    a_source = _source(a, a_path, tile.height, tile.depth)
    b_source = _source(b, b_path, tile.depth, tile.body)
    fringe_source = _source(b, b_path, tile.depth, fringe) if fringe else lambda _: None
    return lambda a, b, outs, terms: kernel(a_source(a), b_source(b), fringe_source(b), outs, terms)


def _prepare_flat(*arguments: Any) -> Run:
    """`_prepare` as `planned` calls it, with the outputs and the terms in one run of tensors."""
    a, b, *others, recipe = arguments
    outs = 2 if recipe.spread else 1
    run = _prepare(recipe, a, b, tuple(others[:outs]), tuple(others[outs:]))
    return lambda a, b, *others: run(a, b, others[:outs], others[outs:])


def multiply(
    a: torch.Tensor,
    b: torch.Tensor,
    outs: Tensors,
    *,
    symmetric: bool,
    alpha: float = 1.0,
    plus: Terms = (),
    spread: Sequence[float] = (),
    tile: Tile | None = None,
    chained: bool = False,
) -> None:
    """Write alpha · a b + plus. The result is cropped to the output's shape.

    With `spread`, the two outputs get that sum plus and minus the terms weighed by it. Outputs share their
    strides, and so do terms.
    """
    recipe = _Recipe(symmetric, alpha, tuple(weight for weight, _ in plus), tuple(spread), tile, chained)
    planned(_prepare_flat, (a, b, *outs, *(term for _, term in plus)), recipe)


def _parts(x: torch.Tensor, rows: int, tile: Tile) -> int:
    """How many parts the sum of x xᵀ is cut into. One long, thin matrix would otherwise leave most processors idle."""
    batch, _, depth = x.shape
    parts = min(launch.card(x.device).processors // tiles.count(tile, rows, rows, True), depth // _SHORTEST_PART)
    return parts if batch == 1 and parts >= 4 else 1


def times_transpose(
    x: torch.Tensor, out: torch.Tensor, alpha: float = 1.0, tile: Tile | None = None, chained: bool = False
) -> None:
    """Write alpha · x xᵀ."""
    depth, rows = x.shape[2], out.shape[1]
    tile = tile or choose_tile(x, x.mT, symmetric=True)
    parts = _parts(x, rows, tile)
    if parts == 1:
        multiply(x, x.mT, (out,), symmetric=True, alpha=alpha, tile=tile, chained=chained)
        return
    length = tiles.ceil_div(depth, parts * tile.depth) * tile.depth
    whole, rest = divmod(depth, length)
    sums = x.new_empty(whole + bool(rest), rows, rows, dtype=torch.float32)
    head, tail = x[0, :, : whole * length].unflatten(1, (whole, length)).transpose(0, 1), x[:, :, whole * length :]
    multiply(head, head.mT, (sums[:whole],), symmetric=True, alpha=alpha, tile=tile)
    if rest:
        multiply(tail, tail.mT, (sums[whole:],), symmetric=True, alpha=alpha, tile=tile)
    out.copy_(sums.sum(0, keepdim=True))


def operand(x: torch.Tensor) -> torch.Tensor:
    """A stack as it is, or an aligned copy with zeros around it where that pays."""
    batch, rows, cols = x.shape
    if rows * cols < _WORTH_PACKING or x.element_size() > 2 or _path(x) != "scalar":
        return x
    packed = x.new_zeros(batch, padded(rows), padded(cols))
    packed[:, :rows, :cols] = x
    return packed


def prepare_gram(x: torch.Tensor, out: torch.Tensor, tile: Tile | None = None) -> tuple[Run, Tile]:
    """A function that writes x xᵀ for tensors like these, and the tile that it uses.

    x is a matrix or a stack of them, and isn't empty. `out` doesn't overlap it, and can be viewed as one stack.
    """
    source = operand(stack(x.detach()))
    chosen = tile or choose_tile(source, source.mT, symmetric=True)
    copied = source.untyped_storage() is not x.untyped_storage()
    if copied or _parts(source, out.shape[-1], chosen) > 1:
        return lambda x, out: times_transpose(operand(stack(x.detach())), stack(out.detach()), tile=chosen), chosen
    run = _prepare(_Recipe(symmetric=True, tile=chosen), source, source.mT, (stack(out),), ())
    return lambda x, out: run(x, x, (out,), ()), chosen


def prepare_new_gram(x: torch.Tensor, tile: Tile | None = None) -> tuple[Run, Tile]:
    """The same for a function that returns x xᵀ as a new tensor."""
    shape = (*x.shape[:-1], x.shape[-2])
    write, chosen = prepare_gram(x, x.new_empty(shape), tile)

    def run(x: torch.Tensor) -> torch.Tensor:
        out = x.new_empty(*shape)
        write(x, out)
        return out

    return run, chosen
