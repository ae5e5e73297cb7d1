"""The attention oracle against the expected outputs that the onnx package ships, which are an independent source."""

from importlib import import_module

import numpy as np
import pytest
from onnx import helper
from onnx.backend.test.case import node

from kernelmark.workloads import Attention
from kernelmark.workloads.precision import ROUNDOFF
from kernelmark.workloads.tensor import Tensor

UNBOUNDED = 10**6


class Example:
    """One of onnx's cases, with its arrays by position."""

    def __init__(self, found):
        (operator,), ((inputs, outputs),) = found.model.graph.node, found.data_sets
        self.name = found.name
        self.attributes = {a.name: helper.get_attribute_value(a) for a in operator.attribute}
        self.inputs, self.outputs = self._place(operator.input, inputs), self._place(operator.output, outputs)

    @staticmethod
    def _place(names, arrays):
        remaining = iter(arrays)
        return [next(remaining) if name else None for name in names] + [None] * (7 - len(names))

    def by_head(self, x, heads):
        return x if x.ndim == 4 else x.reshape(*x.shape[:2], self.attributes[heads], -1).swapaxes(1, 2)


def examples(op):
    import_module(f"{node.__name__}.{op.lower()}")  # `collect_testcases` would generate every operator's
    return [Example(found) for found in node._NodeTestCases if [n.op_type for n in found.model.graph.node] == [op]]


def expressible(example):
    """The workload has no soft cap, and no mask that is given as a tensor."""
    mask = example.inputs[3]
    return not example.attributes.get("softcap") and (mask is None or (mask.dtype == bool and mask.all()))


def oracle(case, *arrays):
    tensors = [Tensor("x", array.shape, "float32", (0, 0)) for array in arrays]
    for tensor, array in zip(tensors, arrays, strict=True):
        vars(tensor)["values"] = array.astype(np.float32)
    return case.oracle(tensors)


def assert_agrees(reference, expected):
    theirs = reference.observe(expected.astype(np.float64))
    limit = 4 * ROUNDOFF[expected.dtype.name] + 1e-6
    np.testing.assert_allclose(reference.expected, theirs, rtol=0, atol=limit * np.abs(theirs).max())


def mask_of(example, q_len, kv_len):
    """onnx counts positions from the past's end, and the workload from the last key: drop keys, or shift the window."""
    past, lengths = example.inputs[4], example.inputs[6]
    left, right = (example.attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    right = 0 if example.attributes.get("is_causal") else right
    if (left, right) == (-1, -1):
        return {"kv_lens": None if lengths is None else tuple(lengths.tolist())}
    left, right = (UNBOUNDED if size < 0 else size for size in (left, right))
    shift = 0
    if lengths is None:
        end = q_len + (0 if past is None else past.shape[2])
        shift = min(kv_len - end, right)
        lengths = np.full(len(example.inputs[0]), end + shift)
    if (left, right, shift) == (UNBOUNDED, 0, 0):
        return {"kv_lens": tuple(lengths.tolist()), "mask": "causal"}
    return {
        "kv_lens": tuple(lengths.tolist()),
        "mask": "window",
        "window": left + 1 + shift,
        "lookahead": right - shift,
    }


ATTENTION, ROTARY = examples("Attention"), examples("RotaryEmbedding")


def test_the_counts_that_the_docs_give():
    assert (sum(map(expressible, ATTENTION)), len(ATTENTION), len(ROTARY)) == (37, 93, 8)


@pytest.mark.parametrize("example", list(filter(expressible, ATTENTION)), ids=lambda example: example.name)
def test_attention(example):
    q = example.by_head(example.inputs[0], "q_num_heads")
    k, v = (example.by_head(x, "kv_num_heads") for x in example.inputs[1:3])
    if example.inputs[4] is not None:
        k, v = (np.concatenate(pair, 2) for pair in zip(example.inputs[4:6], (k, v), strict=True))
    sizes = dict(zip(("batch", "heads", "q_len", "head_dim"), q.shape, strict=True))
    sizes |= dict(zip(("kv_heads", "kv_len", "value_dim"), v.shape[1:], strict=True))
    scale = {"scale": example.attributes["scale"]} if "scale" in example.attributes else {}
    out, *caches = oracle(Attention(**sizes, **scale, **mask_of(example, q.shape[2], k.shape[2])), q, k, v)
    assert_agrees(out, example.by_head(example.outputs[0], "q_num_heads"))
    for cache, present in zip(caches, example.outputs[1:3], strict=True):
        if present is not None:
            assert_agrees(cache, present)


@pytest.mark.parametrize("example", ROTARY, ids=lambda example: example.name)
def test_rotary(example):
    """Each batch row is a case whose tables hold its own positions. The key cache then holds the rotated input."""
    x, cos, sin, positions = example.inputs[:4]
    x, expected = (example.by_head(y, "num_heads") for y in (x, example.outputs[0]))
    width = example.attributes.get("rotary_embedding_dim") or x.shape[-1]
    kind = "interleaved" if example.attributes.get("interleaved") else "half"
    case = Attention(heads=x.shape[1], q_len=x.shape[2], kv_len=x.shape[2], head_dim=width, rotary=kind)
    for row in range(len(x)):
        keys = x[None, row, ..., :width]
        tables = (table[row if positions is None else positions[row], ..., : width // 2] for table in (cos, sin))
        assert_agrees(oracle(case, keys, keys, keys, *tables)[1], expected[None, row, ..., :width])
