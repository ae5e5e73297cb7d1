"""The product kernel on every path, and the choice of its tiles."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelmark_cuda import launch
from kernelmark_cuda.muon import product, tiles
from kernelmark_cuda.muon.product_kernel import strides_of
from kernelmark_cuda.muon.tiles import Tile


def normal(*shape, device, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device, torch.float16)


def assert_rounded_once(out, expected):
    torch.testing.assert_close(out.double(), expected, rtol=1e-3, atol=1e-3)


def check_gram(x, tile):
    batch, rows, _ = x.shape
    canvas = x.new_full((batch, rows + 16, rows + 16), torch.nan)
    out = canvas[:, :rows, :rows]
    product.prepare_gram(x, out, tile)[0](x, out)
    assert_rounded_once(out, x.double() @ x.double().mT)
    assert canvas.isnan().sum() == canvas.numel() - out.numel(), "it wrote outside its output"


@pytest.mark.parametrize("tile", [*tiles.HOPPER, *tiles.POINTERS, *tiles.SCALAR], ids=str)
def test_every_shipped_tile(device, tile):
    if reason := tile.too_large(launch.card(device), 2):
        pytest.skip(reason)
    check_gram(normal(1, tile.width + 24, tile.depth + 8, device=device), tile)


def test_tiles_in_several_groups_are_all_taken(device):
    check_gram(normal(1, 17 * 32 + 5, 16, device=device), Tile(32, 80, 16, 2, 4))


@settings(derandomize=True, max_examples=12, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 100), st.integers(1, 40)),
    width=st.sampled_from([32, 48, 64, 80]),
    aligned=st.booleans(),
    transposed=st.booleans(),
)
def test_any_shape_and_layout(device, shape, width, aligned, transposed):
    batch, rows, cols = shape
    x = normal(batch, 112, 112, device=device)
    x = x.mT if transposed else x
    check_gram((x if aligned else x[:, 1:, 1:])[:, :rows, :cols], Tile(32, width, 32, 2, 4))


@pytest.mark.parametrize("cols", [8192, 8205])
def test_a_long_thin_matrix_is_cut_up(device, monkeypatch, cols):
    card, launches, multiply = replace(launch.card(device), processors=132), [], product.multiply
    monkeypatch.setattr(launch, "card", lambda _: card)
    monkeypatch.setattr(
        product, "multiply", lambda a, *rest, **options: (launches.append(len(a)), multiply(a, *rest, **options))
    )
    check_gram(normal(1, 9, cols, device=device) / 8, None)
    assert sum(launches) == 4


def test_result_is_the_upper_triangle_mirrored_with_both_sides_of_its_terms(device):
    a, b, s, t = (normal(2, 150, 150, device=device, seed=seed) for seed in range(4))
    outs = torch.empty_like(a), torch.empty_like(a)
    plus, tile = [(2.0, s), (-3.0, t)], Tile(128, 144, 64, 2, 8)
    product.multiply(a, b, outs, symmetric=True, alpha=0.5, plus=plus, spread=[0.25, 1.0], tile=tile)
    a, b, s, t = (m.double() for m in (a, b, s, t))
    for out, sign in zip(outs, (1, -1), strict=True):
        assert torch.equal(out, out.mT)
        assert_rounded_once(out.triu(), (0.5 * a @ b + 2 * s - 3 * t + sign * (0.25 * s + t)).triu())


def test_general_product_in_several_groups(device):
    a, b, c = (normal(1, *shape, device=device) for shape in [(17 * 32 + 8, 24), (24, 72), (17 * 32 + 8, 72)])
    out = torch.full_like(c, torch.nan)
    product.multiply(a, b, (out,), symmetric=False, plus=[(3.0, c)], tile=Tile(32, 48, 32, 2, 4))
    assert_rounded_once(out, a.double() @ b.double() + 3 * c.double())


def test_offsets_widen_only_for_huge_strides():
    bounds = [strides_of(torch.empty(1, 256, cols, device="meta"))[3] for cols in (65536, 2**23)]
    assert bounds[0] < 2**31 <= bounds[1]


@pytest.mark.parametrize(("n", "width", "waves"), [(1024, 80, 1), (2048, 144, 1), (4096, 272, 2), (8192, 256, 8)])
def test_an_h100_is_given_whole_waves(n, width, waves):
    tile = tiles.choose(tiles.HOPPER, 132, (1, n, n, n), True)
    assert (tile.width, tiles.ceil_div(tiles.count(tile, n, n, True), 132)) == (width, waves)


@pytest.mark.parametrize("shape", ["128", "128x64", "96x96", "128x160", "256x256", 128])
def test_impossible_tiles_are_refused(shape):
    with pytest.raises(ValueError, match="tile must be"):
        Tile.parse(shape, 64, 3, 8)


def test_tiles_too_large_for_a_card_are_refused():
    h100, largest = launch.Card(90, 132, 232_448), tiles.HOPPER[-1]
    assert not any(tile.too_large(h100, 2) for tile in tiles.HOPPER)
    assert "shared memory" in replace(largest, stages=5).too_large(h100, 2)
    assert "registers" in replace(largest, warps=4).too_large(h100, 2)
