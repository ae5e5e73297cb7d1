"""A tensor's fingerprint, taken on the device, so that an output that repeats never has to reach the host."""

from collections.abc import Hashable
from zlib import crc32

import torch

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def checksums(array: torch.Tensor) -> Hashable:
    """The sums of the bits along each row and each column. Integer sums wrap, so they are exact in any order."""
    if array.is_complex():
        array = torch.view_as_real(array)
    bits = torch.atleast_2d(array.view(_INTEGERS[array.itemsize])).flatten(0, -2)
    sums = torch.cat([bits.sum(axis, dtype=bits.dtype) for axis in (0, 1)])
    return array.dtype, array.shape, crc32(sums.cpu().numpy().data)
