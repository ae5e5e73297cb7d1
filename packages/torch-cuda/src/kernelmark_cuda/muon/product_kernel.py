"""One kernel for every product: out = alpha · a b + Σ weight · term.

Where the result is symmetric it computes only the upper triangle, and stores each tile twice. Every row of tiles
starts on the diagonal and runs right, so no element has two writers: the result is deterministic, and exactly
symmetric. Programs are persistent, and take tiles in an order that keeps a wave's operands together in L2.
"""

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

_GROUP = tl.constexpr(16)  # rows of tiles that advance together


@triton.jit
def await_inputs(CHAINED: tl.constexpr) -> None:
    """A chained kernel is launched while the one before it still runs, and may touch no memory before this."""
    if CHAINED:
        gdc_wait()
        gdc_launch_dependents()


def strides_of(stack: torch.Tensor) -> tuple[int, ...]:
    """A stack's strides, and a bound on offsets within a block, whose integer type tells the kernel which to use."""
    matrix, row, col = stack.stride()
    return matrix, row, col, 256 * (row + col)


@triton.jit
def addresses(
    base: tl.tensor, strides: tl.tuple, matrix: tl.tensor, top: tl.tensor, left: tl.tensor, i: tl.tensor, j: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """The block's corner is added first: that leaves one scalar a block, and offsets that all blocks share."""
    corner = tl.cast(matrix, tl.int64) * strides[0] + tl.cast(top, tl.int64) * strides[1]
    corner += tl.cast(left, tl.int64) * strides[2]
    return (base + corner) + (i.to(strides[3].dtype) * strides[1] + j.to(strides[3].dtype) * strides[2])


@triton.jit
def load(
    source: tl.tensor, strides: tl.tuple, matrix: tl.tensor, top: tl.tensor, left: tl.tensor, rows: tl.tensor,
    cols: tl.tensor, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, PATH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """A block of a rows × cols matrix, with zeros past its edges."""
    if PATH == "tma":
        block = source.load([matrix, top, left]).reshape(HEIGHT, WIDTH)
    elif PATH == "tma-transposed":
        block = source.load([matrix, left, top]).reshape(WIDTH, HEIGHT).T
    else:
        i, j = tl.arange(0, HEIGHT)[:, None], tl.arange(0, WIDTH)[None, :]
        block = tl.load(addresses(source, strides, matrix, top, left, i, j), (i < rows - top) & (j < cols - left), 0.0)
    return block


@triton.jit
def store(
    out: tl.tensor, strides: tl.tuple, matrix: tl.tensor, top: tl.tensor, left: tl.tensor, rows: tl.tensor,
    cols: tl.tensor, values: tl.tensor, SYMMETRIC: tl.constexpr,
) -> None:  # fmt: skip
    """Store a block. Of a symmetric matrix, store what lies on or above the diagonal, and its mirror image."""
    HEIGHT: tl.constexpr = values.shape[0]
    WIDTH: tl.constexpr = values.shape[1]
    i, j = tl.arange(0, HEIGHT)[:, None], tl.arange(0, WIDTH)[None, :]
    inside = (i < rows - top) & (j < cols - left)
    values = values.to(out.dtype.element_ty)
    if SYMMETRIC:
        # Seen as a column of squares, the block has `above` rows of them clear of the diagonal, and then one on it.
        # That one is mirrored in registers: a triangular mask would make every store a scalar one.
        above = left - top
        if above > 0:
            tl.store(addresses(out, strides, matrix, left, top, j, i), values, inside & (i < above))
        if above < HEIGHT:
            upper = tl.where(i - above < j, values, 0.0)  # or the compiler would transpose outside this branch
            lower = upper.reshape(HEIGHT // WIDTH, WIDTH, WIDTH).permute(0, 2, 1).reshape(HEIGHT, WIDTH)
            values = tl.where(i - above > j, lower, values)
        inside &= i < above + WIDTH
    tl.store(addresses(out, strides, matrix, top, left, i, j), values, inside)


@triton.jit
def _finish(
    total: tl.tensor, epilogue: tl.tuple, matrix: tl.tensor, top: tl.tensor, left: tl.tensor, rows: tl.tensor,
    cols: tl.tensor, SYMMETRIC: tl.constexpr,
) -> None:  # fmt: skip
    """Add the terms to a piece of a tile, and store it. With `spreads` there are two results, either side of it."""
    outs, out_strides, alpha, terms, term_strides, weights, spreads = epilogue
    plus, spread = tl.zeros(total.shape, tl.float32), tl.zeros(total.shape, tl.float32)
    for t in tl.static_range(len(terms)):
        term = load(terms[t], term_strides, matrix, top, left, rows, cols, total.shape[0], total.shape[1], "pointers")
        plus += weights[t] * term.to(tl.float32)
        if len(spreads) > 0:
            spread += spreads[t] * term.to(tl.float32)
    total *= alpha
    if len(terms) > 0:
        total += plus
    if len(spreads) > 0:
        store(outs[1], out_strides, matrix, top, left, rows, cols, total - spread, SYMMETRIC)
        total += spread
    store(outs[0], out_strides, matrix, top, left, rows, cols, total, SYMMETRIC)


@triton.jit
def _finish_in_pieces(
    total: tl.tensor, epilogue: tl.tuple, matrix: tl.tensor, top: tl.tensor, left: tl.tensor, rows: tl.tensor,
    cols: tl.tensor, SYMMETRIC: tl.constexpr, PIECE: tl.constexpr,
) -> None:  # fmt: skip
    if total.shape[1] > PIECE:
        HALF: tl.constexpr = total.shape[1] // 2
        near, far = total.reshape(total.shape[0], 2, HALF).permute(0, 2, 1).split()
        _finish_in_pieces(near, epilogue, matrix, top, left, rows, cols, SYMMETRIC, PIECE)
        _finish_in_pieces(far, epilogue, matrix, top, left + HALF, rows, cols, SYMMETRIC, PIECE)
    else:
        _finish(total, epilogue, matrix, top, left, rows, cols, SYMMETRIC)


@triton.jit
def _strip_height(
    group: tl.tensor, strip: tl.tensor, rows: tl.tensor, HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """How many of a group's rows of the triangle have more than `strip` tiles."""
    return tl.minimum(tl.cdiv(rows - group * (_GROUP * HEIGHT) - strip * WIDTH, HEIGHT), _GROUP)


@triton.jit(do_not_specialize=["tiles", "batch"])
def product(
    a: tl.tensor, b: tl.tensor, b_fringe: tl.tensor, outs: tl.tuple, terms: tl.tuple, a_strides: tl.tuple,
    b_strides: tl.tuple, out_strides: tl.tuple, term_strides: tl.tuple, alpha: tl.tensor, weights: tl.tuple,
    spreads: tl.tuple, batch: tl.tensor, rows: tl.tensor, cols: tl.tensor, depth: tl.tensor, tiles: tl.tensor,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, BODY: tl.constexpr, DEPTH: tl.constexpr, PIECE: tl.constexpr,
    A: tl.constexpr, B: tl.constexpr, SYMMETRIC: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs(CHAINED)
    FRINGE: tl.constexpr = WIDTH - BODY
    epilogue = (outs, out_strides, alpha, terms, term_strides, weights, spreads)
    group, strip, passed = 0, 0, 0
    # Hoisted out of this loop, the epilogue's addresses would hold registers all through the sum, and spill.
    for index in tl.range(tl.program_id(0), batch * tiles, tl.num_programs(0), disable_licm=True):
        matrix, tile = index // tiles, index % tiles
        if SYMMETRIC:
            # A strip holds each row's n-th tile from the right. Walk on from the last strip to this tile's.
            if tile < passed:
                group, strip, passed = 0, 0, 0
            while tile >= passed + _strip_height(group, strip, rows, HEIGHT, WIDTH):
                passed += _strip_height(group, strip, rows, HEIGHT, WIDTH)
                strip += 1
                if _strip_height(group, strip, rows, HEIGHT, WIDTH) <= 0:
                    group, strip = group + 1, 0
            top = (group * _GROUP + tile - passed) * HEIGHT
            left = top + (tl.cdiv(cols - top, WIDTH) - 1 - strip) * WIDTH
        else:
            per_group = _GROUP * tl.cdiv(cols, WIDTH)
            first, within = tile // per_group * _GROUP, tile % per_group
            height = tl.minimum(tl.cdiv(rows, HEIGHT) - first, _GROUP)
            top, left = (first + within % height) * HEIGHT, within // height * WIDTH

        total = tl.zeros((HEIGHT, BODY), tl.float32)
        if FRINGE:
            fringe = tl.zeros((HEIGHT, FRINGE), tl.float32)
        for step in range(tl.cdiv(depth, DEPTH)):
            k = step * DEPTH
            x = load(a, a_strides, matrix, top, k, rows, depth, HEIGHT, DEPTH, A)
            y = load(b, b_strides, matrix, k, left, depth, cols, DEPTH, BODY, B)
            if FRINGE:  # first, so that the long product runs on while the next loads are issued
                z = load(b_fringe, b_strides, matrix, k, left + BODY, depth, cols, DEPTH, FRINGE, B)
                fringe = tl.dot(x, z, fringe, input_precision="ieee")
            total = tl.dot(x, y, total, input_precision="ieee")

        if FRINGE:
            _finish(fringe, epilogue, matrix, top, left + BODY, rows, cols, SYMMETRIC)
        _finish_in_pieces(total, epilogue, matrix, top, left, rows, cols, SYMMETRIC, PIECE)
