"""Splash attention under `shard_map`, as one jitted program: rotate, scale, pad, attend, cut back and reshard."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu.splash_attention import BlockSizes, SegmentIds
from jax.experimental.pallas.ops.tpu.splash_attention.splash_attention_kernel import (
    DEFAULT_MASK_VALUE,
    SplashAttentionKernel,
)
from jax.experimental.pallas.ops.tpu.splash_attention.splash_attention_mask_info import MaskInfo
from jax.sharding import NamedSharding

from kernelmark.algorithms import plain
from kernelmark.backend import Array
from kernelmark_tpu import masking
from kernelmark_tpu.mesh import fitted, spec
from kernelmark_tpu.partition import BY_QUERIES, Tiling
from kernelmark_tpu.xla import FRAMEWORK


def _pad(x: Array, *sizes: int) -> Array:
    """With zeros, to these sizes of the first dimensions."""
    wanted = (*sizes, *x.shape[len(sizes) :])
    return jnp.pad(x, [(0, size - had) for size, had in zip(wanted, x.shape, strict=True)])


def input_shardings(tiling: Tiling) -> list[NamedSharding]:
    partition = tiling.partition
    splits = {"q": partition.of_queries, "k": partition.of_keys, "v": partition.of_keys}
    splits["cotangent"] = BY_QUERIES.of_queries  # as the output is
    return [fitted(tiling.mesh, tensor.shape, splits.get(tensor.name, ())) for tensor in tiling.case.inputs(0)]


def _block_sizes(tiling: Tiling, block_kv_compute: int) -> BlockSizes:
    """The two kernels of the backward pass take the forward pass's sizes, so that one padding serves all three."""
    return BlockSizes(
        block_q=tiling.block_q,
        block_kv=tiling.block_kv,
        block_kv_compute=block_kv_compute,
        block_q_dkv=tiling.block_q,
        block_kv_dkv=tiling.block_kv,
        block_kv_dkv_compute=block_kv_compute,
        block_q_dq=tiling.block_q,
        block_kv_dq=tiling.block_kv,
    )


def _mask_info(tiles: masking.Tiles, ids: Array) -> MaskInfo:
    return MaskInfo(
        data_next=tiles.block[None],
        block_mask=tiles.needed[None],
        q_sequence=None if ids is None else ids[0],
        mask_next=None,
        partial_mask_blocks=None,
    )


def _on_one_shard(tiling: Tiling, block_kv_compute: int, interpret: bool) -> Callable[..., Array]:
    case = tiling.case

    def one_sequence(tiles: list[masking.Tiles], q: Array, k: Array, v: Array, ids: Array, segments: Array) -> Array:
        by_queries = _mask_info(tiles[0], ids)
        splash = SplashAttentionKernel(
            by_queries,
            by_queries if case.backward else None,
            _mask_info(tiles[1], ids) if case.backward else None,
            block_sizes=_block_sizes(tiling, block_kv_compute),
            mask_function=None if ids is None else masking.rule(case),
            mask_value=DEFAULT_MASK_VALUE,
            is_mqa=False,
            save_residuals=case.lse,
            attn_logits_soft_cap=None,
            residual_checkpoint_name=None,
            interpret=interpret,
        )
        return splash(q, k, v, None if segments is None else SegmentIds(jnp.zeros(q.shape[1], jnp.int32), segments))

    def attend(tiles: list[masking.Tiles], q: Array, k: Array, v: Array, ids: Array, segments: Array) -> Array:
        batch, heads = q.shape[:2]
        q = _pad(q, batch, heads, tiling.padded_rows)
        k, v = (_pad(x, *x.shape[:2], tiling.padded_keys) for x in (k, v))
        if ids is not None and ids.shape[1] > 1:  # Splash gives all heads the same ids, so each goes in as a sequence
            k, v = (jnp.repeat(x, heads // x.shape[1], axis=1) for x in (k, v))
            q, k, v, ids = (x.reshape(batch * heads, 1, *x.shape[2:]) for x in (q, k, v, ids))
        results = jax.tree.leaves(jax.vmap(partial(one_sequence, tiles))(q, k, v, ids, segments))
        return [x.reshape(batch, heads, *x.shape[2:])[:, :, : tiling.rows] for x in results]

    return attend


def attention(tiling: Tiling, block_kv_compute: int, *, precision: str = "default", interpret: bool = False) -> Any:
    """The jitted function of the workload's inputs."""
    case, mesh, partition = tiling.case, tiling.mesh, tiling.partition
    queries, keys = spec(*partition.of_queries), spec(*partition.of_keys)
    tiles, blind = [masking.tiles(tiling)], masking.blind_rows(case)
    if case.backward:
        tiles.append(masking.tiles_by_keys(tiling))

    def finished(x: Array, where_blind: float) -> Array:
        """The output or the log-sum-exp, without its padding."""
        x = x[: case.batch, : case.heads, : case.q_len]
        if blind.any():
            x = jnp.where(jnp.expand_dims(blind, (1, *range(3, x.ndim))), where_blind, x)
        return jax.lax.with_sharding_constraint(x, fitted(mesh, x.shape, BY_QUERIES.of_queries))

    @jax.jit
    def splash(q: Array, k: Array, v: Array, *tables: Array) -> Array:
        q, k = plain.rotary(case, FRAMEWORK)(q, k, *tables)
        q = (q.astype(jnp.float32) * case.scale).astype(q.dtype)
        q = _pad(q, tiling.batch, tiling.heads, tiling.query_shards * tiling.rows)
        k, v = (_pad(jnp.repeat(x, tiling.copies, axis=1), tiling.batch, tiling.kv_heads) for x in (k, v))
        ids = None if case.mask == "full" else masking.query_ids(tiling)
        by_head = partition.heads if ids is not None and ids.shape[1] > 1 else ()
        ids_spec = spec(partition.batch, by_head, partition.queries)
        everywhere = jax.shard_map(
            _on_one_shard(tiling, block_kv_compute, interpret),
            mesh=mesh,
            in_specs=(spec(partition.queries), queries, keys, keys, ids_spec, spec(partition.batch)),
            out_specs=queries,
            check_vma=False,
        )
        with jax.default_matmul_precision(precision):
            out, *lse = everywhere(tiles, q, k, v, ids, masking.key_segments(tiling))
        return (finished(out, 0), finished(lse[0], -jnp.inf)) if case.lse else finished(out, 0)

    return splash
