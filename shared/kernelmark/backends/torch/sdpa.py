"""`scaled_dot_product_attention`, told of the mask in the cheapest way that it understands.

A dense bias rules out the fastest operators. So keys that no query sees are sliced off, and what is left often turns
out to need no mask, or just the causal one.
"""

import re
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode

from kernelmark.algorithms import plain
from kernelmark.backend import Array, Call
from kernelmark.backends.torch.device import Torch
from kernelmark.backends.torch.formulas import framework
from kernelmark.errors import Unsupported
from kernelmark.registry import Plan
from kernelmark.workloads import Attention, masks

_FINITE_FLOOR = -65504.0  # float16's lowest. cuDNN mishandles -inf, and torch hands it a finite bias too
_BIAS_ALIGNMENT = 16  # of a row, or the efficient operator would pad a copy in every call


def attention_operator(call: Call) -> str:
    """The operator that a call really runs; `math` is the unfused sequence of products and softmax."""
    names: dict[str, None] = {}

    class Recorder(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # which saves importing it

        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if "attention" in operator.name():
                names[operator.name()] = None
            return operator(*args, **kwargs or {})

    with Recorder():
        call()
    return ", ".join(names) or "math"


def visibility(case: Attention, queries: Array, keys: Array) -> Array:
    """Which of these queries see which keys. Batch rows and heads that are all alike stay an axis of size 1."""
    lengths = torch.tensor(case.kv_lens or [case.kv_len], device=keys.device)
    heads = torch.arange(case.heads, device=keys.device)
    return case.visible(heads[:, None, None], queries[:, None], keys, lengths[:, None, None, None])


def _key_range(case: Attention) -> range:
    """No query sees a key outside it."""
    shortest = min(case.lengths)
    first = masks.dense_span(case, shortest - case.q_len, shortest)[0] if case.mask == "window" else 0
    return range(int(first), max(case.lengths))


def _bias(case: Attention, keys: range, backend: Torch) -> Array:
    device, cuda = backend.torch_device, backend.device.kind == "cuda"
    matrices = len(case.kv_lens or [0]) * (case.heads if case.mask == "block-sparse" else 1)
    backend.require(matrices * case.q_len * len(keys) * (3 + case.item_size) + 8 * case.q_len * len(keys))
    stored = len(keys) + (-len(keys) % _BIAS_ALIGNMENT if cuda else 0)
    seen = visibility(case, torch.arange(case.q_len, device=device), keys.start + torch.arange(stored, device=device))
    bias = torch.full(seen.shape, -torch.inf, dtype=getattr(torch, case.dtype), device=device)
    if cuda:  # a row with no visible key keeps its -inf, by which torch knows to give zeros
        bias.masked_fill_(seen.any(-1, keepdim=True), _FINITE_FLOOR)
    return bias.masked_fill_(seen, 0)[..., : len(keys)]


def _masking(case: Attention, keys: range, backend: Torch, pinned: Any) -> tuple[str, dict[str, Any]]:
    """How the mask is expressed: in a word, and as arguments."""
    pairs = masks.visible_pairs(case)
    if pairs == case.batch * case.heads * case.q_len * len(keys):
        return "none", {}
    within_causal = case.mask != "full" and not case.lookahead and len(set(case.lengths)) == 1
    if within_causal and pairs == masks.visible_pairs(replace(case, mask="causal")):
        if case.q_len == len(keys):  # `is_causal` aligns upper-left, which is ours only when square
            return "causal", {"is_causal": True}
        if case.q_len < len(keys) and backend.device.kind == "cuda" and pinned != SDPBackend.CUDNN_ATTENTION:
            from torch.nn.attention.bias import causal_lower_right

            return "causal", {"attn_mask": causal_lower_right(case.q_len, len(keys))}
    return "bias", {"attn_mask": _bias(case, keys, backend)}


def _probe(call: Call) -> str:
    """Find the operator, or pass on torch's reasons for refusing a pinned one, which it gives as warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return attention_operator(call)
        except RuntimeError as error:
            if not re.search("No available kernel|No viable backend|No (valid )?execution plans", str(error)):
                raise
    reasons = [str(warning.message).partition(" (Triggered internally")[0] for warning in caught]
    own = [reason for reason in reasons if not re.search("not used because|runtime disabled", reason)]
    raise Unsupported(" ".join(dict.fromkeys(own)) or "torch has no such operator for this case")


def plan(case: Attention, backend: Torch, pinned: Any = None) -> Plan:
    """With `pinned`, an `SDPBackend`, no other operator may stand in."""
    keys = _key_range(case)
    mask, arguments = _masking(case, keys, backend, pinned)
    rotate = plain.rotary(case, framework(backend.torch_device))
    attend = partial(scaled_dot_product_attention, scale=case.scale, enable_gqa=case.group > 1, **arguments)
    details = {"mask": mask}

    def run(q: Array, k: Array, v: Array, *tables: Array) -> Array:
        q, k = rotate(q, k, *tables)
        if len(keys) < case.kv_len:
            k, v = k[:, :, keys.start : keys.stop], v[:, :, keys.start : keys.stop]
        return attend(q, k, v)

    def run_pinned(*inputs: Array) -> Array:
        with sdpa_kernel(pinned):
            return run(*inputs)

    def bind(*inputs: Array) -> Call:
        call = partial(run if pinned is None else run_pinned, *inputs)
        if "operator" not in details:
            details["operator"] = _probe(call)
        return call

    return Plan(bind=bind, details=details)


def known_fault(case: Attention, backend: Torch) -> str | None:
    if case.logits == "huge" and backend.device.kind == "cuda" and (case.mask != "full" or case.kv_lens):
        return f"on CUDA a bias hides a key with {_FINITE_FLOOR:,.0f}, since cuDNN mishandles -inf"
    return plain.padding_fault(case)


def sdpa(case: Attention, backend: Torch) -> Plan:
    return plan(case, backend)
