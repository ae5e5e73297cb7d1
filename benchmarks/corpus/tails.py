"""Faults at the edges of tiles."""

import numpy as np

from benchmarks.corpus.entries import Array, Function, fault
from benchmarks.corpus.sound import Flash, product, spans
from kernelmark.workloads import Attention, Gram


@fault("https://github.com/NVIDIA/cutlass/issues/3536", Gram(rows=64, cols=2049, dtype="bfloat16"), localised=False)
def reduction_tail_dropped(case: Gram) -> Function:
    """The columns after the last whole tile are left out of the sum when the tiles fill the pipeline's four stages."""
    tiles = case.cols // 64
    summed = tiles * 64 if tiles % 4 == 0 else case.cols
    return lambda x: product(x[..., :summed]).astype(x.dtype)


@fault(
    "https://github.com/flashinfer-ai/flashinfer/pull/5090",
    Attention(heads=2, q_len=64, kv_len=1016, dtype="bfloat16"),
    localised=True,
)
class PaddedKeysGetWeight(Flash):
    """The zeros that pad the last tile of keys are not masked, so they take a share of the weight."""

    def attend(self, q: Array, k: Array, v: Array, seen: Array) -> Array:
        padding = (0, -len(k) % self.tile)
        k, v = (np.pad(x, [padding, (0, 0)]) for x in (k, v))
        return super().attend(q, k, v, np.pad(seen, [(0, 0), padding], constant_values=True))


@fault(
    "https://github.com/jax-ml/jax/issues/27224",
    Attention(heads=2, q_len=1, kv_len=8193, head_dim=32, dtype="bfloat16"),
    localised=False,
)
class PartialKeyTileSkipped(Flash):
    """Only whole tiles of keys are visited, so a decoding step misses its newest key."""

    tile = 512

    def load(self, cache: Array, length: int) -> Array:
        return super().load(cache, length - length % self.tile)


@fault(
    "https://github.com/NVIDIA/FasterTransformer/issues/89",
    Attention(heads=2, q_len=32, kv_len=128, head_dim=80, dtype="float16"),
    localised=False,
)
class HeadWidthRoundedDown(Flash):
    """The logits use only as many coordinates as fill whole groups of 32."""

    def logits(self, q: Array, k: Array) -> Array:
        width = self.case.head_dim // 32 * 32
        return super().logits(q[:, :width], k[:, :width])


@fault("https://github.com/NVIDIA/cutlass/issues/3497", Gram(rows=160, cols=64), localised=True)
def swizzle_drops_tiles(case: Gram) -> Function:
    """The tile order pads the grid to an even height but the launch does not, so the last tiles never run."""
    tiles = spans(case.rows, 32)
    height = len(tiles) + len(tiles) % 2

    def run(x: Array) -> Array:
        out = np.zeros(case.output_shape, x.dtype)
        for program in range(len(tiles) ** 2):
            across, down = divmod(program, height)
            if down < len(tiles):
                out[tiles[down], tiles[across]] = x[tiles[down]] @ x[tiles[across]].T
        return out

    return run


@fault("https://github.com/Dao-AILab/flash-attention/pull/2791", Gram(rows=127, cols=64), localised=True)
def store_spills_into_next_row(case: Gram) -> Function:
    """The last tile of each row is stored whole, so its padding lands on the start of the next row."""
    spill = -case.rows % 64

    def run(x: Array) -> Array:
        out = product(x)
        out[1:, :spill] = 0
        return out.astype(x.dtype)

    return run


@fault(
    "https://github.com/flashinfer-ai/flashinfer/pull/5029",
    Attention(heads=9, q_len=16, kv_len=64, head_dim=32),
    localised=True,
)
class AccumulatorKeptBetweenHeads(Flash):
    """Eight programs share the heads, and one that takes a second head does not clear its accumulator first."""

    def __call__(self, *inputs: Array) -> Array:
        out = super().__call__(*inputs)
        for head in range(8, self.case.heads):
            out[:, head] += out[:, head - 8]
        return out
