"""Compiled FlexAttention with a block mask, set up as favourably as its public interface allows."""

import torch
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from kernelmark.algorithms import plain
from kernelmark.backend import Array
from kernelmark.backends.torch.device import Torch
from kernelmark.backends.torch.formulas import compile_static, framework
from kernelmark.backends.torch.sdpa import visibility
from kernelmark.errors import Unsupported
from kernelmark.registry import Plan
from kernelmark.workloads import Attention

QUERY_BLOCK = 128  # also the length below which Flex has a decoding kernel


def folded_heads(case: Attention) -> int:
    """Query heads that become one run of queries. Flex decodes grouped heads only where they share a mask."""
    return case.group if case.mask == "block-sparse" and case.group * case.q_len < QUERY_BLOCK else 1


def key_block(case: Attention) -> int:
    """Blocks wider than the mask's own would be part empty. Flex's tiles suit 64 keys in these cases."""
    suited = case.item_size == 2 and max(case.head_dim, case.value_dim) <= 128
    return 64 if suited and case.mask == "block-sparse" and case.block_size % 128 else 128


def _listed(blocks: Array) -> tuple[Array, Array]:
    """How many blocks each row has, and their numbers first."""
    blocks = blocks.int()
    return blocks.sum(-1).int(), blocks.argsort(dim=-1, descending=True, stable=True).int()


def block_mask(case: Attention, device: object) -> BlockMask:
    """A strip of queries at a time: `create_block_mask` would hold every head's whole mask."""
    fold, width = folded_heads(case), key_block(case)
    keys = torch.arange(case.kv_len + -case.kv_len % width, device=device)
    some, every = [], []
    for queries in torch.arange(case.q_len, device=device).split(QUERY_BLOCK):
        seen = visibility(case, queries, keys)
        tiles = seen.unflatten(1, (-1, fold)).unflatten(-1, (-1, width))  # batch, head, fold, query, block, key
        some.append(tiles.any(5).any(3).any(2))
        every.append(tiles.all(5).all(3).all(2))
    touched, whole = torch.stack(some, 2), torch.stack(every, 2)
    lengths = torch.tensor(case.lengths, dtype=torch.int32, device=device)

    def mask_mod(batch: Array, head: Array, query: Array, key: Array) -> Array:
        if fold > 1:
            head, query = head * fold + query // case.q_len, query % case.q_len
        return case.visible(head, query, key, lengths[batch] if case.kv_lens else case.kv_len)

    return BlockMask.from_kv_blocks(
        *_listed(touched & ~whole),
        *_listed(whole),
        BLOCK_SIZE=(QUERY_BLOCK, width),
        mask_mod=mask_mod,
        seq_lengths=(fold * case.q_len, case.kv_len),
    )


def plan(case: Attention, backend: Torch) -> Plan:
    if min(case.head_dim, case.value_dim) < 16:
        raise Unsupported("FlexAttention needs heads at least 16 wide")
    fold, rotate = folded_heads(case), plain.rotary(case, framework(backend.torch_device))
    mask = None if case.mask == "full" and not case.kv_lens else block_mask(case, backend.torch_device)
    options = {"BLOCK_N": 64} if key_block(case) == 64 else None  # a tile must divide its block
    folded = (case.batch, case.heads // fold, fold * case.q_len, case.head_dim)

    def attend(q: Array, k: Array, v: Array) -> Array:
        return flex_attention(
            q, k, v, block_mask=mask, scale=case.scale, enable_gqa=case.group > fold, kernel_options=options
        )

    compiled = compile_static(attend, backend, dtype=case.dtype)

    def run(q: Array, k: Array, v: Array, *tables: Array) -> Array:
        q, k = rotate(q, k, *tables)
        with torch.no_grad():  # or it would also store each row's log-sum-exp
            return compiled(q.reshape(folded), k, v).reshape(case.output_shape)

    return Plan(run, details={"mask_block": [QUERY_BLOCK, key_block(case)], "folded_heads": fold})
