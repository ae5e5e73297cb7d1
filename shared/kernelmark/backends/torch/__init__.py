"""The adapter that both torch packages use. This module, like `gpt2_case`, does not import torch."""

# Forced on the worker: cuBLAS and torch each have a variable that turns float32 products into tf32 ones.
ENVIRONMENT = {
    "NVIDIA_TF32_OVERRIDE": "0",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",
}
