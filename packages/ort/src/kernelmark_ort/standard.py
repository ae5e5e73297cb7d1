"""`onnx-attention`: the standard's own `Attention` operator, with an explicit mask only where it needs one."""

from math import prod

import numpy as np

from kernelmark.algorithms import plain
from kernelmark.registry import Plan, kernel
from kernelmark.workloads import Attention, masks
from kernelmark_ort.binding import trace
from kernelmark_ort.device import Ort
from kernelmark_ort.graph import Value, where
from kernelmark_ort.plain import FRAMEWORK


@kernel("attention", backend="ort", name="onnx-attention", known_fault=plain.padding_fault)
def onnx_attention(case: Attention, backend: Ort) -> Plan:
    scores = prod(case.output_shape[:3]) * case.kv_len
    # Without a past, `is_causal` aligns the first query with the first key, and ours aligns the last with the last.
    causal = case.mask == "causal" and {*case.lengths} == {case.q_len} == {case.kv_len}
    masked = not causal and masks.visible_pairs(case) < scores
    mask_size = len(case.kv_lens or [0]) * (case.heads if case.mask == "block-sparse" else 1) * case.q_len * case.kv_len
    size = backend.working_size(case)
    backend.require(masked * mask_size * (1 + size) + (backend.device.kind == "cpu") * scores * size)
    seen = plain.dense_mask(case) if masked else None
    rotate = plain.rotary(case, FRAMEWORK)

    def run(q: Value, k: Value, v: Value, *tables: Value) -> Value:
        q, k = rotate(q, k, *tables)
        if seen is None:
            return q.apply("Attention", k, v, shape=case.output_shape, scale=case.scale, is_causal=int(causal))
        mask = q.graph.constant(np.broadcast_to(seen, (*seen.shape[:2], case.q_len, case.kv_len)))
        out = q.apply("Attention", k, v, mask, shape=case.output_shape, scale=case.scale)
        return where(seen.any(-1, keepdims=True), out, 0)

    return trace(run, case, backend)
