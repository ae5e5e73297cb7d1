"""What Triton's interpreter needs in order to judge kernels that were written for a GPU.

Triton reads TRITON_INTERPRET as it is imported, so set that before importing these modules.
"""
