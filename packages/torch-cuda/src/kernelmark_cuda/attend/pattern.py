"""The masks that the Triton kernels can walk, and how long a walk is."""

from kernelmark.errors import Unsupported
from kernelmark.workloads import Attention
from kernelmark.workloads.mask_pattern import LONGEST, Pattern, pattern_of
from kernelmark_cuda.attend.sizes import cdiv


def pattern(case: Attention) -> Pattern:
    mask = pattern_of(case)
    if mask.stride * mask.block >= LONGEST:
        raise Unsupported("vert_stride · block_size must be below 2²⁹")
    return mask


def most_steps(mask: Pattern, kv_len: int, block_q: int, block_kv: int, stripes: int) -> int:
    """About how many tiles the longest walk has."""
    keys = kv_len
    if mask.behind >= 0 and mask.ahead >= 0:
        keys = min(kv_len, mask.behind * mask.block + mask.ahead + block_q - 1)
    blocks = (kv_len - keys) // mask.block * stripes // mask.stride if mask.stride else 0
    return cdiv(keys, block_kv) + blocks * cdiv(mask.block, block_kv)
