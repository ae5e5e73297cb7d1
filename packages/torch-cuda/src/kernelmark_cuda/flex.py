"""Compiled FlexAttention with a block mask, set up as favourably as its public interface allows."""

from typing import Any

import torch
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

from kernelmark.algorithms import plain
from kernelmark.backend import Array
from kernelmark.backends.torch.device import Torch
from kernelmark.backends.torch.formulas import compile_static, framework
from kernelmark.backends.torch.sdpa import visibility
from kernelmark.errors import Unsupported
from kernelmark.registry import Plan
from kernelmark.workloads import Attention
from kernelmark_cuda.attend.sizes import next_power_of_2

QUERY_BLOCK = 128  # also the length below which Flex has a decoding kernel

# torch gives sm_86 and sm_89 the A100's tiles. Where those overflow their 99 KiB of shared memory, it silently compiles
# again with no pipelining. These fit with it, and are listed by an element's bytes and a head's padded width.
_SMALL_CARD_TILES = {
    (2, 256): {"BLOCK_M": 32, "BLOCK_N": 64, "num_stages": 2, "num_warps": 4},
    (4, 128): {"BLOCK_M": 64, "BLOCK_N": 32, "num_stages": 2, "num_warps": 4},
    (4, 256): {"BLOCK_M": 32, "BLOCK_N": 16, "num_stages": 2, "num_warps": 4},
}


def folded_heads(case: Attention) -> int:
    """Query heads that become one run of queries. Flex decodes grouped heads only where they share a mask."""
    return case.group if case.mask == "block-sparse" and case.group * case.q_len < QUERY_BLOCK else 1


def key_block(case: Attention) -> int:
    """Blocks wider than the mask's own would be part empty. Flex's tiles suit 64 keys in these cases."""
    suited = case.item_size == 2 and max(case.head_dim, case.value_dim) <= 128 and not case.backward
    return 64 if suited and case.mask == "block-sparse" and case.block_size % 128 else 128


def kernel_options(case: Attention, capability: tuple[int, int] | None, tma: bool = True) -> dict[str, Any]:
    """Where torch's defaults would hold Flex back on a card of this compute capability. The CPU has none."""
    options: dict[str, Any] = {"BLOCK_N": 64} if key_block(case) == 64 else {}  # a tile must divide its block
    if case.q_len < QUERY_BLOCK or case.backward:  # the decoding and backward kernels have tiles of their own
        return options
    if capability == (9, 0) and tma:
        options["USE_TMA"] = True  # torch drops it for tensors that TMA can't address
    if capability in ((8, 6), (8, 9)):
        width = next_power_of_2(max(case.head_dim, case.value_dim))
        options |= _SMALL_CARD_TILES.get((case.item_size, width), {})
    return options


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


def plan(case: Attention, backend: Torch, tma: bool = True) -> Plan:
    if min(case.head_dim, case.value_dim) < 16:
        raise Unsupported("FlexAttention needs heads at least 16 wide")
    fold, rotate = folded_heads(case), plain.rotary(case, framework(backend.torch_device))
    mask = None if case.mask == "full" and not case.kv_lens else block_mask(case, backend.torch_device)
    capability = torch.cuda.get_device_capability() if backend.device.kind == "cuda" else None
    options = kernel_options(case, capability, tma)
    folded = (case.batch, case.heads // fold, fold * case.q_len, case.head_dim)

    def attend(q: Array, k: Array, v: Array) -> Array:
        return flex_attention(
            q,
            k,
            v,
            return_aux=AuxRequest(lse=True) if case.lse else None,
            block_mask=mask,
            scale=case.scale,
            enable_gqa=case.group > fold,
            kernel_options=options or None,
        )

    compiled = compile_static(attend, backend, dtype=case.dtype)

    def run(q: Array, k: Array, v: Array, *tables: Array) -> Array:
        q, k = rotate(q, k, *tables)
        with torch.set_grad_enabled(case.backward):  # or it would always store each row's log-sum-exp
            result = compiled(q.reshape(folded), k, v)
        if not case.lse:
            return result.reshape(case.output_shape)
        out, extras = result
        return out.reshape(case.output_shape), extras.lse.reshape(case.output_shape[:3])

    details = {"mask_block": [QUERY_BLOCK, key_block(case)], "folded_heads": fold, "kernel_options": options}
    return Plan(run, details=details)
