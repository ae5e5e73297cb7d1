"""Attention and decay attention in Triton, forward only."""

from kernelmark_cuda.attend.library import attention, decay_attention

__all__ = ["attention", "decay_attention"]
