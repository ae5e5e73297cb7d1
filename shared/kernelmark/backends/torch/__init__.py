"""The adapter that both torch packages use. The supervisor reads this module and `gpt2_case`: no torch in them."""

WORKLOADS = ("kernelmark.backends.torch.gpt2_case:Gpt2Step",)

ENVIRONMENT = {
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",  # NVIDIA's containers set it, and it turns float32 into tf32
    # Each of these three would let eager code run under the name `compiled`.
    "TORCH_COMPILE_DISABLE": "0",
    "TORCHDYNAMO_DISABLE": "0",
    "TORCHDYNAMO_SUPPRESS_ERRORS": "",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
