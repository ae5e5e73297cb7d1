import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental.pallas.ops.tpu import splash_attention as stock
from jax.sharding import AbstractMesh

from kernelmark.workloads import Attention
from kernelmark_tpu import masking
from kernelmark_tpu.mesh import AXES
from kernelmark_tpu.partition import Tiling


@st.composite
def tilings(draw):
    def upto(most, least=1):
        return draw(st.integers(least, most))

    kv_heads, kv_lens = upto(5), tuple(upto(90) for _ in range(upto(3)))
    case = Attention(
        batch=len(kv_lens),
        kv_lens=kv_lens,
        kv_len=max(kv_lens),
        q_len=upto(90),
        kv_heads=kv_heads,
        heads=kv_heads * upto(6),
        window=upto(40),
        lookahead=upto(20, 0),
        block_size=upto(9),
        local_blocks=upto(3),
        vert_stride=upto(4),
        layouts=upto(5),
        mask=draw(st.sampled_from(["full", "causal", "window", "block-sparse"])),
    )
    return Tiling(case, AbstractMesh((upto(3), upto(2), upto(2)), AXES), upto(20), upto(20))


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(tilings())
def test_each_visible_key_is_in_exactly_one_visited_tile(tiling):
    case, tiles = tiling.case, masking.tiles(tiling)
    assert tiles.block.min() >= 0
    assert tiles.block.max() < tiling.padded_keys // tiling.block_kv
    query, key = np.arange(case.q_len), np.arange(case.kv_len)
    row = (query // tiling.rows * tiling.padded_rows + query % tiling.rows) // tiling.block_q
    visits = (tiles.needed[row, :, None] * (tiles.block[row, :, None] == key // tiling.block_kv)).sum(1)
    head, length = np.arange(case.heads)[:, None, None], np.array(case.lengths)[:, None, None, None]
    seen = np.broadcast_to(case.visible(head, query[:, None], key, length), (*case.output_shape[:3], case.kv_len))
    assert (visits[seen.any((0, 1))] == 1).all()
    assert np.array_equal(masking.blind_rows(case), ~seen.any((1, 3)))


def test_it_visits_the_tiles_that_splash_would():
    case = Attention(q_len=1024, kv_len=1024, mask="window", window=300, lookahead=20)
    tiles = masking.tiles(Tiling(case, AbstractMesh((1, 1, 1), AXES), 64, 128))
    mask = stock.MultiHeadMask([stock.LocalMask((1024, 1024), (299, 20), 0)])
    theirs = stock.splash_attention_mask_info.process_mask(mask, (64, 128))[0]
    assert np.array_equal(tiles.needed, theirs.block_mask[0] > 0)
    assert np.array_equal(tiles.block * tiles.needed, theirs.data_next[0] * tiles.needed)
    assert (tiles.block.dtype, tiles.needed.dtype) == (theirs.data_next.dtype, theirs.block_mask.dtype)


def test_the_table_widens_past_128_blocks():
    mesh = AbstractMesh((1, 1, 1), AXES)
    for blocks, dtype in [(128, np.int8), (129, np.int16)]:
        block = masking.tiles(Tiling(Attention(q_len=1, kv_len=128 * blocks), mesh, 8, 128)).block
        assert block.dtype == dtype
        assert block.tolist() == [list(range(blocks))]
