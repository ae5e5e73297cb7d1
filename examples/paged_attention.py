"""Decoding from a paged KV cache, where each sequence has its own length. Inputs may be indices and lengths.

kernelmark run --load examples/paged_attention.py
"""

import torch

import kernelmark
from kernelmark import Input


def page_table(rng, shape):
    """Every sequence has pages of its own, in no order."""
    return rng.permutation(shape[0] * shape[1]).reshape(shape)


@kernelmark.workload(
    inputs={
        "q": "sequences heads width",
        "key_pages": "sequences*pages page_size heads width",
        "value_pages": "sequences*pages page_size heads width",
        "table": Input("sequences pages", dtype="int64", values=page_table),
        "lengths": Input("sequences", lengths="pages*page_size"),
    },
    sizes={"sequences": 4, "heads": 4, "width": 64, "pages": 8, "page_size": 16},
    backend="torch",
)
def paged_attention(q, key_pages, value_pages, table, lengths):
    """One query for each sequence, over the first `lengths` keys of its pages"""
    keys, values = (pages[table].flatten(1, 2).float() for pages in (key_pages, value_pages))
    logits = torch.einsum("shw,skhw->shk", q.float(), keys) * q.shape[-1] ** -0.5
    unused = torch.arange(keys.shape[1], device=q.device) >= lengths[:, None, None]
    return torch.einsum("shk,skhw->shw", logits.masked_fill(unused, -torch.inf).softmax(-1), values).to(q.dtype)


@kernelmark.kernel("paged_attention", backend="torch")
def gathered_sdpa(case):
    def run(q, key_pages, value_pages, table, lengths):
        keys, values = (pages[table].flatten(1, 2).transpose(1, 2) for pages in (key_pages, value_pages))
        used = torch.arange(keys.shape[2], device=q.device) < lengths[:, None, None, None]
        return torch.nn.functional.scaled_dot_product_attention(q[:, :, None], keys, values, used)[:, :, 0]

    return run
