"""Newton-Schulz as a chain of products, nearly all symmetric, with every sum fused into an epilogue.

Intermediates are float16, whose three extra bits pay for the cheaper schedules. Its narrow range is no obstacle:
no entry can pass its matrix's spectral norm, which the polynomials bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from kernelmark.algorithms.newton_schulz import Factor, Terms
from kernelmark.algorithms.schedule import Schedule
from kernelmark_cuda import launch
from kernelmark_cuda.muon.normalise import normalise
from kernelmark_cuda.muon.product import multiply, padded, times_transpose
from kernelmark_cuda.muon.replay import Graphs
from kernelmark_cuda.muon.tiles import Tile

# Every matrix is stored times this. The largest entry possible, a³ ≈ 41, then stays under float16's 65,504,
# and the entries of XXᵀ at n=8192, about n^-1.5, stay above its subnormals.
SCALE = 512.0


@dataclass(frozen=True)
class ScaledProducts:
    """The schedules' products, on padded stacks that are stored times `SCALE`."""

    tile: Tile | None = None  # of the symmetric products

    def symmetric(self, a: torch.Tensor, b: torch.Tensor, alpha: float = 1.0, plus: Terms = ()) -> torch.Tensor:
        out = a.new_empty(*a.shape[:2], b.shape[1])
        if a is b and not plus:
            times_transpose(a, out, alpha / SCALE, self.tile, chained=True)
        else:
            multiply(a, b.mT, (out,), symmetric=True, alpha=alpha / SCALE, plus=plus, tile=self.tile, chained=True)
        return out

    def either_side(
        self, a: torch.Tensor, b: torch.Tensor, plus: Terms, spread: Sequence[float]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        outs = torch.empty_like(a), torch.empty_like(a)
        multiply(a, b.mT, outs, symmetric=True, alpha=1 / SCALE, plus=plus, spread=spread, tile=self.tile, chained=True)
        return outs

    def general(self, a: torch.Tensor, b: torch.Tensor, alpha: float = 1.0, plus: Terms = ()) -> torch.Tensor:
        out = torch.empty_like(b)
        multiply(a, b, (out,), symmetric=False, alpha=alpha / SCALE, plus=plus, chained=True)
        return out


def workspace(g: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Room for X. Padding with zeros changes no other entry, and lets any shape take the aligned paths."""
    return g.new_empty(len(g), *sorted(map(padded, g.shape[1:])), dtype=dtype)


def worth_a_graph(g: torch.Tensor) -> bool:
    """Whether an H100 would finish the products about as fast as Python can launch them."""
    return g.is_cuda and not launch.INTERPRETED and g.numel() * max(min(g.shape[1:]), 1024) <= 2**35


def orthogonalise(
    g: torch.Tensor,
    out: torch.Tensor,
    steps: int,
    *,
    dtype: torch.dtype = torch.float16,
    schedule: str | None = None,
    tile: Tile | None = None,
    graphs: Graphs | None = None,
) -> None:
    """Write the iteration's result for a stack that isn't empty. Intermediates are stored as `dtype`."""
    _, rows, cols = g.shape
    chosen = Schedule.choose(rows, cols, steps, pairs=True, name=schedule)
    g, out = chosen.orient(g), chosen.orient(out)

    def fill(x: torch.Tensor | None) -> torch.Tensor:
        x = workspace(g, dtype) if x is None else x
        normalise(g, x, SCALE)
        return x

    def chain(x: torch.Tensor) -> tuple[Factor, torch.Tensor]:
        return chosen.all_but_last_product(x, ScaledProducts(tile))

    def drain(result: tuple[Factor, torch.Tensor]) -> None:
        (identity, matrix), x = result
        multiply(matrix, x, (out,), symmetric=False, alpha=SCALE**-2, plus=[(identity / SCALE, x)], chained=True)

    with launch.on(g.device):
        if steps == 0:
            normalise(g, out, 1.0)
        elif graphs and worth_a_graph(g) and not torch.cuda.is_current_stream_capturing():
            graphs.run((g.shape, dtype, tuple(chosen.groups()), tile), fill, chain, drain)
        else:
            drain(chain(fill(None)))
