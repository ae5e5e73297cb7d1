"""A WGSL kernel, judged against a NumPy reference.

kernelmark run --load examples/wgsl_swiglu.py --suite conformance
"""

import numpy as np

import kernelmark

SHADER = """
@group(0) @binding(0) var<storage> gate: array<f32>;
@group(0) @binding(1) var<storage> up: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < COLS {
        let i = id.y * COLS + id.x;
        // WGSL leaves an overflow undefined, so the exponent is kept in range.
        out[i] = gate[i] / (1.0 + exp(min(-gate[i], 80.0))) * up[i];
    }
}
"""


@kernelmark.workload(inputs={"gate": "rows cols", "up": "rows cols"}, sizes={"rows": 64, "cols": 512})
def swiglu(gate, up):
    """gate, up → silu(gate) · up"""
    return gate / (1 + np.exp(-gate)) * up


@kernelmark.kernel("swiglu", backend="wgpu")
def one_thread_each(case, backend):
    if case.dtype != "float32":
        raise kernelmark.Unsupported("float32 only")
    source = f"const COLS = {case.cols}u; {SHADER}"

    def bind(gate, up):
        out = backend.empty(gate.shape)
        return backend.launcher([backend.dispatch(source, [gate, up, out], ((case.cols + 63) // 64, case.rows))], out)

    return kernelmark.Plan(bind=bind)
