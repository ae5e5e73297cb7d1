"""A tensor's fingerprint, taken on the device, so that an output that repeats never has to reach the host."""

from collections.abc import Hashable
from zlib import crc32

import torch

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# A prime. Over a tensor's own rows, whose length is often a power of two, a change to every sign or exponent would
# wrap round to nothing.
_ROW = 4093


def checksums(array: torch.Tensor) -> Hashable:
    """The bits are laid out as a table, and summed along both axes. Integer sums wrap, so any order is exact."""
    if array.is_complex():
        array = torch.view_as_real(array)
    bits = array.view(_INTEGERS[array.itemsize]).reshape(-1)
    in_table = len(bits) // _ROW * _ROW
    table = bits[:in_table].reshape(-1, _ROW)
    sums = torch.cat([*(table.sum(axis, dtype=bits.dtype) for axis in (0, 1)), bits[in_table:]])
    return array.dtype, array.shape, crc32(sums.cpu().numpy().data)
