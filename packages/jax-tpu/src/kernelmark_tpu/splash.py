"""`splash`: JAX's Pallas attention kernel over a mesh, with its three block sizes as the tuning space."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import jax
from jax.sharding import AbstractMesh

from kernelmark.algorithms.plain import padding_fault
from kernelmark.backend import Array, Call
from kernelmark.errors import Unsupported
from kernelmark.registry import FEATURES, Config, Plan, kernel
from kernelmark.workloads import Attention
from kernelmark_tpu import sharded
from kernelmark_tpu.device import Jax
from kernelmark_tpu.mesh import AXES, default_shape, make_mesh
from kernelmark_tpu.partition import Tiling, round_up
from kernelmark_tpu.precision import arithmetic, illegal_precision

SUBLANES, LANES = 8, 128  # a TPU's vector register, which blocks have to fill


def _query_multiple(case: Attention) -> int:
    """The backward pass lays queries along the lanes."""
    return LANES if case.backward else SUBLANES


def query_blocks(case: Attention) -> Sequence[int]:
    """Divisors of the length, which need no padding. Where few of those are legal, multiples of 128."""
    divisors = [size for size in range(600, 4201) if case.q_len % size == 0]
    if sum(size % _query_multiple(case) == 0 for size in divisors) >= 8:
        return divisors
    return sorted({min(size, round_up(case.q_len, _query_multiple(case))) for size in range(LANES, 4097, LANES)})


def key_blocks(case: Attention) -> Sequence[int]:
    return range(512 if case.kv_len > 2048 else LANES, min(round_up(case.kv_len, LANES), 3968) + 1, LANES)


def compute_blocks(block_kv: Any) -> Sequence[int]:
    """The first is the default: the largest up to 1024."""
    sizes = [size for size in range(LANES, block_kv + 1, LANES) if block_kv % size == 0] if _whole(block_kv) else []
    return sorted(sizes, key=lambda size: (size > 1024, -size)) or [LANES]  # a bad block_kv still gets its reason


def default(case: Attention, backend: Jax) -> Config:
    """The published sizes on the chip and dtype that they were tuned for. Elsewhere small ones, to fit in VMEM."""
    published = case.dtype == "bfloat16" and "TPU v6" in backend.device.name and not case.backward
    widths = -(-max(case.head_dim, case.value_dim) // LANES)
    most_q, most_kv = (3024, 2048) if published else (1024, 512)
    rows = Tiling(case, AbstractMesh(default_shape(len(backend.devices)), AXES), 1, 1).rows
    return {
        "block_q": _evenly(rows, most_q // widths, _query_multiple(case)),
        "block_kv": min(round_up(case.kv_len, LANES), round_up(most_kv // widths or 1, LANES)),
    }


def _evenly(length: int, most: int, multiple: int) -> int:
    """The size of the fewest equal blocks that cover a length."""
    count = -(-length // max(most, 1))
    return round_up(-(-length // count), multiple)


def _whole(value: Any) -> bool:
    return type(value) is int and value > 0


def illegal_blocks(block_q: Any, block_kv: Any, block_kv_compute: Any) -> str | None:
    """What lowering for a TPU refuses. The interpreter takes anything; only the compiler knows what fits in VMEM."""
    sizes = {
        "block_q": (block_q, SUBLANES),
        "block_kv": (block_kv, LANES),
        "block_kv_compute": (block_kv_compute, LANES),
    }
    for name, (size, multiple) in sizes.items():
        if not _whole(size) or size % multiple:
            return f"{name} must be a positive multiple of {multiple}"
    return "block_kv_compute must divide block_kv" if block_kv % block_kv_compute else None


def _illegal_mesh(backend: Jax, mesh: Any) -> str | None:
    if not (isinstance(mesh, list | tuple) and len(mesh) == 3 and all(map(_whole, mesh))):
        return "mesh takes three sizes, TENSOR:DATA:SEQUENCE, as in 4:2:1"
    count = len(backend.devices)
    some_will_do = not backend.on_tpu and backend.device.hosts == 1  # a timed row must use the device that it names
    if prod(mesh) > count or (prod(mesh) < count and not some_will_do):
        return f"the mesh's sizes multiply to {prod(mesh)}, and the number of devices is {count}"
    return None


def illegal(
    case: Attention,
    backend: Jax,
    block_q: Any,
    block_kv: Any,
    block_kv_compute: Any,
    mesh: Any = None,
    precision: str = "default",
) -> str | None:
    if backend.on_tpu and case.dtype == "float16":
        return "Pallas has no float16 on a TPU; use bfloat16"
    if case.backward and _whole(block_q) and block_q % LANES:
        return f"the backward pass needs a block_q that is a multiple of {LANES}"
    return (
        illegal_blocks(block_q, block_kv, block_kv_compute)
        or (None if mesh is None else _illegal_mesh(backend, mesh))
        or illegal_precision(case, precision)
    )


@kernel(
    "attention",
    backend="jax-tpu",
    space={"block_q": query_blocks, "block_kv": key_blocks, "block_kv_compute": compute_blocks},
    default=default,
    illegal=illegal,
    known_fault=padding_fault,
    features=FEATURES,
)
def splash(
    case: Attention,
    backend: Jax,
    block_q: int,
    block_kv: int,
    block_kv_compute: int,
    mesh: Sequence[int] | None = None,
    precision: str = "default",
) -> Plan:
    if case.lse and case.backward:
        raise Unsupported("Splash has no backward pass when it returns its log-sum-exp")
    tiling = Tiling(case, make_mesh(backend.devices, mesh), block_q, block_kv)
    backend.require(tiling.bytes * (2 if case.backward else 1))
    run = sharded.attention(tiling, block_kv_compute, precision=precision, interpret=not backend.on_tpu)

    binder = case.binder(Plan(run), backend)

    def at_precision(call: Call) -> Any:
        """Splash's backward kernels are traced after its forward function has returned."""
        with jax.default_matmul_precision(precision):
            return call()

    def bind(*inputs: Array) -> Call:
        """The inputs move to the mesh out here, where that isn't differentiated, and so isn't timed."""
        call = binder(*jax.block_until_ready(jax.device_put(list(inputs), sharded.input_shardings(tiling))))
        return partial(at_precision, call) if case.backward else call

    return Plan(
        bind=bind,
        both_passes=True,
        precision=arithmetic(backend, precision),
        interpreted=not backend.on_tpu,
        details={
            "partition": tiling.partition.name,
            "sequence_shards": tiling.mesh.shape["sequence"],
            "padded_kv_len": tiling.padded_keys,
        },
    )
