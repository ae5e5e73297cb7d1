"""How decay attention is cut into programs: the cut to use when none is chosen, and the others worth timing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from kernelmark.workloads import DecayAttention
from kernelmark_cuda.attend.sizes import Legal, cdiv, next_power_of_2, padded, powers_of_two, require_legal

if TYPE_CHECKING:
    from kernelmark_cuda.launch import Card

TILE = 64  # of time
LEGAL: Legal = {
    "chunk": range(TILE, 2**20 + 1, TILE),
    "splits": range(1, 4097),
    "block_latent": powers_of_two(16, 256),
    "stages": range(1, 9),
    "products": ["tf32x3", "ieee"],
}
_LEAST_SHARE = 128  # of the latent width, in a split
_MOST_SPLITS = 256


@dataclass(frozen=True, kw_only=True)
class Chunking:
    chunk: int  # of time; one that covers the sequence means no recurrence
    splits: int = 1  # of the latent width, at most
    block_latent: int  # of that width, in a step
    stages: int = 4  # of the pipeline that loads q
    products: str = "tf32x3"  # of float32: three tensor-core products of high and low halves, or IEEE multiply-adds

    def chunk_of(self, case: DecayAttention) -> int:
        return min(self.chunk, _whole(case))

    def tiles(self, case: DecayAttention) -> int:
        """Of scores, on or below a chunk's diagonal."""
        side = self.chunk_of(case) // TILE
        return case.batch * case.heads * cdiv(case.time, self.chunk) * side * (side + 1) // 2

    def share(self, case: DecayAttention) -> int:
        return cdiv(case.latent, self.splits * self.block_latent) * self.block_latent


def _whole(case: DecayAttention) -> int:
    return cdiv(case.time, TILE) * TILE


def _balanced(case: DecayAttention) -> int:
    """The chunk whose scores take as much memory as its state, so that neither outgrows the inputs."""
    return max(TILE, next_power_of_2(case.latent * case.embd // (case.latent + case.embd)))


def choose(case: DecayAttention, card: Card, **chosen: Any) -> Chunking:
    """Fill in what wasn't chosen, to suit what was."""
    require_legal(chosen, LEGAL)
    # A token costs chunk · (latent + embd) operations within its chunk, and 4 · latent · embd more with a state.
    saved = (case.time - _balanced(case)) * (case.latent + case.embd) - 4 * case.latent * case.embd
    chunk = _balanced(case) if saved > 0 and case.time > 4 * TILE else _whole(case)
    chunking = replace(Chunking(chunk=chunk, block_latent=min(128 // case.item_size, padded(case.latent))), **chosen)
    splits = min(case.latent // _LEAST_SHARE, _MOST_SPLITS, 3 * card.processors // chunking.tiles(case))
    return replace(chunking, splits=chosen.get("splits", max(1, splits)))


def alternatives(case: DecayAttention, card: Card, name: str, **chosen: Any) -> list[Any]:
    """The values of one option that `tune` tries, given the options before it. The default comes first."""
    value = getattr(choose(case, card, **chosen), name)
    others = []
    if name == "chunk":
        others = [n for n in (_balanced(case), 2 * _balanced(case)) if n < case.time]
        others += [_whole(case)] if case.time <= 16 * _balanced(case) else []
    elif name == "splits":
        others = [n for n in (cdiv(value, 4), cdiv(value, 2), 2 * value) if n * _LEAST_SHARE <= 2 * case.latent]
    elif name == "block_latent" and card.arch == 90:  # other cards would spill
        others = [min(2 * value, padded(case.latent))]
    elif name == "stages":
        others = [max(1, value - 1)]
    return list(dict.fromkeys([value, *others]))
