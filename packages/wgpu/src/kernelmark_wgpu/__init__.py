"""WebGPU through wgpu-py: one set of WGSL kernels for Vulkan, Metal and Direct3D 12."""

from kernelmark.backend import Ecosystem

ECOSYSTEM = Ecosystem(
    name="wgpu",
    backend="kernelmark_wgpu.device:WebGPU",
    kernels=("kernelmark_wgpu.decay", "kernelmark_wgpu.gram", "kernelmark_wgpu.attention", "kernelmark_wgpu.peer"),
    suites=("decay",),
    environment={"ORT_DISABLE_TELEMETRY": "1"},
)
