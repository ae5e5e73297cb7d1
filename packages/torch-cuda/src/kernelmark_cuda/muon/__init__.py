"""Muon's two expensive functions, as drop-ins for flash-muon's."""

from kernelmark_cuda.muon.library import fast_newtonschulz, matmul_transpose, matmul_transpose_assign

__all__ = ["fast_newtonschulz", "matmul_transpose", "matmul_transpose_assign"]
