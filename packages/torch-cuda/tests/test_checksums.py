"""The fingerprint that a GPU takes of an output, here of the CPU's tensors."""

import pytest
import torch

from kernelmark_cuda.checksums import checksums


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.float8_e4m3fn, torch.bool])
@pytest.mark.parametrize("shape", [(), (7,), (2, 3, 5)])
def test_each_value_counts(dtype, shape):
    ones = torch.ones(shape)
    found = {checksums(ones.to(dtype)), checksums(ones.clone().to(dtype))}
    for place in range(ones.numel()):
        found.add(checksums(ones.flatten().index_fill(0, torch.tensor(place), 0).reshape(shape).to(dtype)))
    assert len(found) == 1 + ones.numel()


def test_order_counts_and_strides_do_not():
    x = torch.randn(8, 8, generator=torch.Generator().manual_seed(0))
    assert len({checksums(view) for view in (x, x.flip(0), x.flip(1), x.mT, x.mT.contiguous())}) == 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_change_of_signs_or_exponents_does_not_cancel(dtype):
    x = torch.randn(512, 512, generator=torch.Generator().manual_seed(0)).to(dtype)
    one_tile, one_value = x.clone(), x.clone()
    one_tile[128:256, 256:384] *= -1
    one_value[100, 100] = 0
    assert len({checksums(other) for other in (x, x.clone(), -x, 2 * x, x / 8, one_tile, one_value)}) == 6
