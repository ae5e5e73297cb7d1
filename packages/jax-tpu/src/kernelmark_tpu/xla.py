"""`xla`: each workload's formula under `jax.jit`, which is the baseline."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import NDArray

from kernelmark.algorithms import plain
from kernelmark.backend import Array
from kernelmark.registry import FEATURES, Plan, kernel
from kernelmark.workloads import Case
from kernelmark_tpu.device import Jax
from kernelmark_tpu.mesh import fitted
from kernelmark_tpu.precision import arithmetic, illegal_precision


def _norm(x: Array) -> Array:
    """In float32, since a sum of squares overflows float16."""
    return jnp.linalg.norm(x.astype(jnp.float32), axis=(-2, -1), keepdims=True).astype(x.dtype)


def _add_product(term: Array, a: Array, b: Array, *, beta: float, alpha: float = 1.0) -> Array:
    """In float32. JAX would round the two constants to bfloat16, which doubles Newton-Schulz's error."""
    product = jnp.matmul(a, b, preferred_element_type=jnp.float32)
    return (beta * term.astype(jnp.float32) + alpha * product).astype(term.dtype)


FRAMEWORK = plain.Framework(
    xp=jnp,
    constant=jnp.asarray,
    cast=jnp.astype,
    softmax=jax.nn.softmax,
    logsumexp=partial(jax.nn.logsumexp, axis=-1),
    norm=_norm,
    add_product=_add_product,
)


def jitted(build: Callable[[plain.Framework], plain.Function], backend: Jax, precision: str) -> Plan:
    """The function that `build` makes from a framework, as one program."""
    # A mask that the function closed over would become part of the program's text, so constants go in as arguments.
    found: list[NDArray[Any]] = []
    build(replace(FRAMEWORK, constant=found.append))
    constants = [jax.device_put(values, fitted(backend.mesh, values.shape, [])) for values in found]

    @jax.jit
    def run(constants: list[Array], *inputs: Array) -> Array:
        given = iter(constants)
        with jax.default_matmul_precision(precision):
            return build(replace(FRAMEWORK, constant=lambda _: next(given)))(*inputs)

    return Plan(partial(run, constants), precision=arithmetic(backend, precision))


def xla(case: Case, backend: Jax, precision: str = "default") -> Plan:
    backend.require(plain.scratch_bytes(case, case.item_size))
    return jitted(partial(plain.FORMULAS[case.workload], case), backend, precision)


for workload in plain.FORMULAS:
    kernel(workload, backend="jax-tpu", baseline=True, features=FEATURES, illegal=illegal_precision)(xla)
