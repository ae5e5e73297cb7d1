"""Count the keys that attention really loads, by watching the interpreter's memory accesses."""

import numpy as np
import pytest
import torch
from triton.runtime.interpreter import InterpreterBuilder

from kernelmark.workloads import Attention, masks
from kernelmark_cuda import attention, launch

pytestmark = pytest.mark.skipif(not launch.INTERPRETED, reason="only the interpreter's loads can be watched")

SPARSE = {"mask": "block-sparse", "block_size": 64, "local_blocks": 3, "vert_stride": 4, "layouts": 2}


@pytest.fixture
def tiles_read(monkeypatch):
    """For keys and for values: the rows of each load that reads any."""

    def watch(shape, mask, **tiling):
        case = Attention(**shape, **mask, head_dim=16)
        q, k, v = (torch.zeros(tensor.shape) for tensor in case.inputs(0))
        found, load = ([], []), InterpreterBuilder.create_masked_load

        def spy(builder, pointers, wanted, *arguments, **options):
            addresses = pointers.data[np.asarray(wanted.data, bool)].astype(np.int64)
            for tiles, tensor in zip(found, (k, v), strict=True):
                offsets = addresses - tensor.data_ptr()
                if offsets.size and 0 <= offsets.min() < tensor.nbytes:
                    tiles.append(np.unique(offsets // tensor[0, 0, 0].nbytes))
            return load(builder, pointers, wanted, *arguments, **options)

        monkeypatch.setattr(InterpreterBuilder, "create_masked_load", spy)
        attention(q, k, v, **mask, **tiling)
        return case, found

    return watch


def seen_by_tiles(case, block_q):
    """For each head and tile of queries, whether any of them sees each key."""
    head, query, key = np.ogrid[: case.heads, : case.q_len, : case.kv_len]
    seen = np.broadcast_to(case.visible(head, query, key, case.kv_len), (case.heads, case.q_len, case.kv_len))
    return seen.reshape(case.heads, -1, block_q, case.kv_len).any(2)


@pytest.mark.parametrize(
    ("mask", "block_q", "overlap"),
    [
        (SPARSE, 64, 0),
        (SPARSE, 128, 1),
        ({"mask": "causal"}, 128, 0),
        ({"mask": "window", "window": 100, "lookahead": 7}, 128, 1),
    ],
)
def test_prefill_visits_the_masks_own_number_of_blocks(tiles_read, mask, block_q, overlap):
    shape = {"heads": 2, "q_len": 768, "kv_len": 768}
    case, found = tiles_read(shape, mask, block_q=block_q, block_kv=64, overlap=overlap)
    seen = seen_by_tiles(case, block_q)
    for tiles in found:
        assert len(tiles) == np.ceil(seen.sum(-1) / 64).sum()
        if case.mask != "window":  # whose last tile may run past its end
            reads = np.bincount(np.concatenate(tiles), minlength=case.heads * case.kv_len)
            assert np.array_equal(reads, seen.sum(1).ravel())


@pytest.mark.parametrize(
    ("mask", "kv_len", "blocks"),
    [({"mask": "block-sparse"}, 8192, 72), ({"mask": "block-sparse"}, 1500, 20), ({"mask": "window"}, 8192, 16)],
)
def test_decode_reads_each_key_once_for_all_its_heads(tiles_read, mask, kv_len, blocks):
    case, found = tiles_read({"heads": 4, "kv_heads": 1, "q_len": 1, "kv_len": kv_len}, mask, splits=4)
    needed = np.flatnonzero(seen_by_tiles(case, 1).any((0, 1)))
    assert len(needed) == masks.needed_keys(case)
    for tiles in found:
        assert len(tiles) == blocks
        assert np.array_equal(np.sort(np.concatenate(tiles)), needed)
