"""Users' own operations in JAX."""

import jax
import jax.numpy as jnp
import pytest

import kernelmark

pytestmark = pytest.mark.usefixtures("backend")  # which must configure JAX before its first array


def rmsnorm(x, w):
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return (wide * jax.lax.rsqrt((wide**2).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype) * w


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_check_judges_gradients(dtype):
    def detached(x, w):
        return rmsnorm(x, jax.lax.stop_gradient(w))

    args = (jax.random.normal(jax.random.key(0), (16, 32), dtype), jnp.ones(32, dtype))
    kernelmark.check(jax.jit(rmsnorm), reference=rmsnorm, args=args, backward=True)
    with pytest.raises(AssertionError, match="the gradient of w"):
        kernelmark.check(detached, reference=rmsnorm, args=args, backward=True)
    assert not jax.config.jax_enable_x64
    assert not any(array.is_deleted() for array in args)


def test_a_declared_workload_runs_both_passes(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("""
import jax, kernelmark

@kernelmark.workload(inputs={"a": "m k", "b": "k m", "power": 2}, sizes={"m": 8, "k": 16}, backend="jax")
def powered(a, b, power):
    return (a @ b) ** power

@kernelmark.kernel("powered", backend="jax")
def detached(case):
    return jax.jit(lambda a, b, power: (a @ b) * jax.lax.stop_gradient(a @ b))
""")
    rows = kernelmark.benchmark(kernelmark.Request(load=[file], set={"backward": [False, True]}, out=tmp_path))
    assert [row.status for row in rows] == ["ok", "ok", "ok", "wrong"]
    assert "the gradient of a" in rows[3].message
    assert 2 * 8 * 8 * 16 <= rows[0].flops < rows[2].flops


def test_a_table_that_a_function_returns_is_not_given_up():
    table = jnp.arange(8.0)

    def with_table(x, *, scale):
        return scale * x, table

    kernelmark.check(with_table, reference=with_table, args=(jnp.linspace(-1, 1, 16),), kwargs={"scale": 2})
    assert table.tolist() == list(range(8))
