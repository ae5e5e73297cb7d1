"""ONNX Runtime, on CUDA or the CPU."""

from kernelmark.backend import Ecosystem

ECOSYSTEM = Ecosystem(
    name="ort",
    backend="kernelmark_ort.backend:open_backend",
    kernels=tuple(f"kernelmark_ort.{name}" for name in ("plain", "standard", "contrib", "block_gather", "tuned")),
    suites=("sparse-parity", "sparse-prompt", "sparse-token"),
    environment={
        "ORT_DISABLE_TELEMETRY": "1",
        # On CUDA, SparseAttention would check its indices, and wait for the answer, in every call.
        "ORT_DISABLE_SPARSE_ATTENTION_INPUT_VALIDATION": "1",
    },
)
