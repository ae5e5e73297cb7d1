"""`python -m kernelmark_tpu.lower`: lower Splash for a TPU at the published shape, which needs no TPU.

Lowering enforces the tiling rules, and that every operation exists on the chip. It doesn't show what fits in VMEM.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax
from jax.sharding import AbstractDevice, AbstractMesh

from kernelmark.backend import Array
from kernelmark.workloads import Attention
from kernelmark_tpu import sharded
from kernelmark_tpu.mesh import AUTO, AXES
from kernelmark_tpu.partition import Tiling

CHIP, MESH, BLOCKS = "TPU v6 lite", (4, 2, 1), (3024, 2048, 1024)


def _both_passes(run: Callable[..., Array], *inputs: Array) -> Array:
    out, backward = jax.vjp(run, *inputs[:-1])
    return out, backward(inputs[-1])


def lower(case: Attention, blocks: Sequence[int], shape: Sequence[int] = MESH, precision: str = "default") -> str:
    """The program's StableHLO."""
    mesh = AbstractMesh(tuple(shape), AXES, AUTO, abstract_device=AbstractDevice(CHIP, 1, "tpu"))
    block_q, block_kv, block_kv_compute = blocks
    tiling = Tiling(case, mesh, block_q, block_kv)
    inputs = [
        jax.ShapeDtypeStruct(tensor.shape, tensor.dtype, sharding=sharding)
        for tensor, sharding in zip(case.inputs(0), sharded.input_shardings(tiling), strict=True)
    ]
    with jax.sharding.use_abstract_mesh(mesh):
        run = sharded.attention(tiling, block_kv_compute, precision=precision)
        traced = (jax.jit(partial(_both_passes, run)) if case.backward else run).trace(*inputs)
        return traced.lower(lowering_platforms=("tpu",)).as_text()


def main() -> None:
    jax.config.update("jax_platforms", "cpu")  # so libtpu is never loaded
    cases = [Attention.create(params) for params in Attention.suites["splash"]]
    if not all("tpu_custom_call" in lower(case, BLOCKS) for case in cases):
        raise SystemExit("splash was lowered without its Pallas kernel")
    print(
        f"Lowered splash for a {'×'.join(map(str, MESH))} mesh of {CHIP} at {cases[0].output_shape}, with blocks",
        f"{'/'.join(map(str, BLOCKS))}, in {' and '.join(case.dtype for case in cases)}. It was not run.",
    )


if __name__ == "__main__":
    main()
