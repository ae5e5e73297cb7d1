"""What real cards would be given, compiled without one."""

import pytest
import torch

from kernelmark_cuda.muon import fast_newtonschulz, product, tiles
from kernelmark_cuda.muon.newton_schulz import ScaledProducts


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def gram(tile, rows, cols):
    x = meta(rows, cols)
    product.prepare_new_gram(x, tile)[0](x)


def newton_schulz(rows, cols):
    fast_newtonschulz(meta(rows, cols))


def heaviest_epilogues(n):
    products, x = ScaledProducts(), meta(1, n, n, dtype=torch.float16)
    products.either_side(x, x, [(0.5, x)] * 3, [0.5] * 3)
    products.symmetric(x, x, plus=[(0.5, x)] * 4)


def assert_fits(binary):
    assert binary.spills == 0
    assert binary.shared <= binary.shared_limit


def assert_hopper(binary):
    assert "HGMMA" in binary.sass
    assert "UTMALDG" in binary.sass
    # One wait in the loop and one after it. ptxas adds more where it has had to serialise the products.
    assert binary.sass.count("WARPGROUP.DEPBAR") == 2


@pytest.mark.parametrize("tile", tiles.HOPPER, ids=str)
def test_hopper_tiles_use_wgmma_and_tma(compile_for, tile):
    (binary,) = compile_for(90, gram, tile, 4096, 4096)
    assert_fits(binary)
    assert_hopper(binary)
    assert "STG.E.U16" not in binary.sass


@pytest.mark.parametrize("tile", tiles.POINTERS, ids=str)
def test_ampere_tiles_use_tensor_cores_and_fit_consumer_cards(compile_for, tile):
    (binary,) = compile_for(80, gram, tile, 4096, 4096)
    assert_fits(binary)
    assert binary.shared <= 99 * 1024
    assert "HMMA" in binary.sass
    assert "LDGSTS" in binary.sass


@pytest.mark.parametrize("arch", [80, 90])
def test_unaligned_input(compile_for, arch):
    (binary,) = compile_for(arch, gram, None, 101, 103)
    assert_fits(binary)


def test_large_unaligned_input_still_takes_tma(compile_for):
    (binary,) = compile_for(90, gram, None, 1001, 50257)
    assert_fits(binary)
    assert_hopper(binary)


def test_all_of_newton_schulz_on_hopper(compile_for):
    binaries = compile_for(90, newton_schulz, 4096, 4096)
    assert [binary.name for binary in binaries] == ["_sum_squares", "_divide", *["product"] * 6]
    for binary in binaries:
        assert_fits(binary)
    for binary in binaries[2:]:
        assert_hopper(binary)
        assert binary.sass.index("ACQBULK") < binary.sass.index("UTMALDG"), "it must wait for the kernel before it"


@pytest.mark.parametrize("arch", [80, 90])
def test_heaviest_epilogues_at_8192(compile_for, arch):
    for binary in compile_for(arch, heaviest_epilogues, 8192):
        assert_fits(binary)


@pytest.mark.parametrize(("arch", "instruction"), [(89, "HMMA"), (100, "UTCHMMA"), (120, "HMMA")])
def test_the_default_product_on_ada_and_blackwell(compile_for, arch, instruction):
    (binary,) = compile_for(arch, gram, None, 4096, 4096)
    assert_fits(binary)
    assert instruction in binary.sass
