"""How attention is cut into programs: the cut to use when none is chosen, and the others that are worth timing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import isqrt
from typing import TYPE_CHECKING, Any

from kernelmark.errors import Unsupported, UsageError
from kernelmark.workloads import Attention
from kernelmark_cuda.attend.pattern import most_steps, pattern
from kernelmark_cuda.attend.sizes import Legal, cdiv, next_power_of_2, padded, powers_of_two, require_legal

if TYPE_CHECKING:
    from kernelmark_cuda.launch import Card

WIDEST_HEAD = 256
LEGAL: Legal = {
    "block_q": powers_of_two(1, 256),
    "block_heads": powers_of_two(1, 256),
    "block_kv": powers_of_two(16, 256),
    "warps": powers_of_two(1, 16),
    "stages": range(1, 9),
    "splits": range(1, 4097),
    "overlap": range(2),
}
# The most rows and keys whose tiles stay in registers, by the bytes in an element and the width of a head.
_LARGEST = {(2, 128): (128, 64), (2, 256): (64, 32), (4, 128): (64, 32), (4, 256): (32, 16)}


@dataclass(frozen=True, kw_only=True)
class Tiling:
    block_q: int  # queries in a program
    block_heads: int  # query heads in a program: a team, which shares one key head
    block_kv: int  # keys in a step
    warps: int = 4
    stages: int  # of the pipeline that loads keys and values
    splits: int = 1  # programs that share one walk
    overlap: int = 0  # 1 weighs a step's values during the next step's softmax

    @property
    def rows(self) -> int:
        return self.block_heads * self.block_q

    @property
    def suits_tma(self) -> bool:
        """Smaller tiles mean a short call, which four descriptors would cost more than they save."""
        return self.block_heads == 1 and self.splits == 1 and self.block_q >= 128

    def teams(self, case: Attention) -> int:
        return case.batch * case.kv_heads * cdiv(case.group, self.block_heads)

    def walks(self, case: Attention) -> int:
        return self.teams(case) * cdiv(case.q_len, self.block_q)

    def stripes(self, case: Attention) -> int:
        """The different layouts in a team."""
        return min(self.block_heads, case.group, pattern(case).layouts)

    def steps(self, case: Attention) -> int:
        return most_steps(pattern(case), case.kv_len, self.block_q, self.block_kv, self.stripes(case))


def decodes(case: Attention) -> bool:
    return case.q_len <= 16 and case.q_len < case.kv_len


def choose(case: Attention, card: Card, **chosen: Any) -> Tiling:
    """Fill in what wasn't chosen, to suit what was."""
    from kernelmark_cuda.launch import INTERPRETED

    require_legal(chosen, LEGAL)
    width = max(case.head_dim, case.value_dim)
    if width > WIDEST_HEAD:
        raise Unsupported(f"heads can be at most {WIDEST_HEAD} wide, not {width}")
    rows, keys = next(tile for (size, most), tile in _LARGEST.items() if size == case.item_size and width <= most)
    if INTERPRETED:  # it has no registers to run out of, and takes as long over a small tile as a large one
        rows, keys = max(_LARGEST.values())
    if decodes(case):
        block_q = chosen.get("block_q", next_power_of_2(case.q_len))
        block_heads = min(next_power_of_2(case.group), max(1, min(rows, 64) // block_q))
    else:
        crowded = case.batch * case.heads * cdiv(case.q_len, rows) >= card.processors
        block_q, block_heads = min(padded(case.q_len), rows if crowded else min(rows, 64)), 1
    if pattern(case).stride:
        keys = min(keys, padded(case.block_size))

    def fill(tiling: Tiling, **defaults: int) -> Tiling:
        return replace(tiling, **(defaults | chosen))

    stages = 3 if card.shared_memory > 2**17 else 2
    tiling = fill(Tiling(block_q=block_q, block_heads=block_heads, block_kv=keys, stages=stages))
    if tiling.rows > 256:
        raise UsageError(f"block_q · block_heads can be at most 256, not {tiling.rows}")
    # Four warps hold too few registers for these. Hopper's products need fewer, reading shared memory directly.
    heavy = tiling.rows >= 128 or case.item_size == 4 or (tiling.rows >= 64 and width > 128 and card.arch != 90)
    tiling = fill(tiling, warps=8 if heavy else 4, splits=_splits(case, card, tiling))
    # The overlap holds a second tile of logits, and costs a step, which a short walk doesn't win back.
    overlap = card.arch == 90 and tiling.suits_tma and tiling.block_kv <= 64 and tiling.steps(case) >= 12
    return fill(tiling, overlap=int(overlap))


def _splits(case: Attention, card: Card, tiling: Tiling) -> int:
    """Fill the card, unless the walk is so short that merging would take longer than it saves."""
    steps = tiling.steps(case)
    per_processor, shortest = (2, 5) if decodes(case) else (1, 32)
    if steps < shortest:
        return 1
    # One program merges alone. With this many splits, it reads as much in doing so as it did on its walk.
    balanced = isqrt(steps * tiling.block_kv * 2 * case.item_size // (4 * tiling.rows))
    splits = max(1, min(per_processor * card.processors // tiling.walks(case), balanced))
    return cdiv(steps, cdiv(steps, splits))


def alternatives(case: Attention, card: Card, name: str, **chosen: Any) -> list[int]:
    """The values of one option that `tune` tries, given the options before it. The default comes first."""
    tiling = choose(case, card, **chosen)
    value, decode = getattr(tiling, name), decodes(case)
    others = {
        "block_q": [64] if value > 64 else [],
        "block_kv": [max(16, value // 2)] if decode else [],
        "stages": [value + 1],
        "splits": [
            min(n, tiling.steps(case)) for n in (cdiv(value, 4), cdiv(value, 2), 2 * value, 4 * value) if decode
        ],
        "overlap": [0, 1] if card.arch == 90 and tiling.suits_tma else [],
    }
    return list(dict.fromkeys([value, *others.get(name, [])]))
