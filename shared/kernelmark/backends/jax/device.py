"""JAX's arrays on any device. The TPU package adds its mesh, its timer and its hosts."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from numpy.typing import NDArray

from kernelmark.backend import Array, Binder, Call, Device, Switch
from kernelmark.backends.host import cpu_name
from kernelmark.backends.reference import ReferenceBackend
from kernelmark.errors import Unsupported
from kernelmark.workloads import Case
from kernelmark.workloads.precision import widened
from kernelmark.workloads.tensor import Tensor

VERSIONS = {"jax": jax.__version__, "jaxlib": jaxlib.__version__}

_into_nan = jax.jit(lambda x: x * jnp.nan, donate_argnums=0, keep_unused=True)


def _option(name: str) -> Switch:
    """An option that isn't set is None to JAX, which a switch can't be restored to."""
    return Switch(
        lambda: "unset" if getattr(jax.config, name) is None else getattr(jax.config, name),
        lambda value: jax.config.update(name, None if value == "unset" else value),
    )


_SWITCHES = {name: _option(name) for name in ("jax_default_matmul_precision", "jax_enable_x64", "jax_disable_jit")}


class JaxArrays(ReferenceBackend):
    framework = "jax"

    def __init__(self, devices: Sequence[Any]) -> None:
        self.devices = list(devices)
        self._uploads: WeakValueDictionary[Tensor, Array] = WeakValueDictionary()

    @classmethod
    def switches(cls) -> Mapping[str, Switch]:
        return _SWITCHES

    def admit(self, case: Case) -> None:
        if case.written_inputs:
            raise Unsupported("JAX's arrays can't be written in place, nor donated here; return new ones")

    def place(self, tensor: Tensor) -> Array:
        return jax.device_put(np.array(tensor.values, jnp.dtype(tensor.dtype)), self.devices[0])

    def gather(self, array: Array) -> Any:
        """All of an array, in a form that NumPy can read."""
        return array

    def upload(self, tensor: Tensor) -> Array:
        array = self._uploads[tensor] = self.place(tensor)
        return array.block_until_ready()

    def holds(self, array: Array, tensor: Tensor) -> bool:
        """Arrays are immutable. All that a kernel can do to an input is to donate or delete it."""
        return not array.is_deleted()

    def refill(self, array: Array, tensor: Tensor) -> Array:
        return array if self.holds(array, tensor) and self._uploads.get(tensor) is array else self.upload(tensor)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def download(self, array: Array) -> tuple[NDArray[Any], str]:
        if not self.is_array(array):
            raise TypeError(f"expected a JAX array, not {type(array).__name__}")
        if array.is_deleted():
            raise TypeError("returned an array that was deleted, or that an earlier call had returned")
        if not array.sharding.device_set <= set(self.devices):
            raise TypeError(f"expected an array on the {self.device.kind}, not on {min(map(str, array.devices()))}")
        # A copy, since on the CPU a view would keep `poison` from the array's memory.
        return widened(np.array(self.gather(array))), array.dtype.name

    def poison(self, array: Array) -> None:
        """Donation lets NaN be written over an immutable array, just before its memory is freed."""
        is_input = any(array is given for given in self._uploads.values())
        if jnp.issubdtype(array.dtype, jnp.floating) and not is_input:
            _into_nan(array).block_until_ready()

    def wait(self, result: Any) -> None:
        for leaf in jax.tree.leaves(result):
            if self.is_array(leaf) and not leaf.is_deleted():
                leaf.block_until_ready()

    def is_out_of_memory(self, error: BaseException) -> bool:
        """That includes the compiler's finding that a kernel's blocks don't fit in VMEM."""
        signs = ("RESOURCE_EXHAUSTED", "VmemOom", "Ran out of memory")
        return super().is_out_of_memory(error) or any(sign in str(error) for sign in signs)

    def with_gradients(
        self,
        bind: Binder,
        inputs: Sequence[int],
        outputs: Sequence[int],
        weights: Sequence[Array] = (),
        written: Collection[int] = (),
    ) -> Binder:
        @jax.jit
        def both_passes(given: Sequence[Array], cotangents: Sequence[Array]) -> tuple[Array, ...]:
            def forward(*sources: Array) -> tuple[list[Array], list[Array]]:
                replaced = dict(zip(inputs, sources, strict=True))
                results = jax.tree.leaves(bind(*(replaced.get(place, x) for place, x in enumerate(given)))())
                return [results[place] for place in outputs], results

            differentiated, backward, results = jax.vjp(forward, *(given[place] for place in inputs), has_aux=True)
            # An output of the wrong dtype is left for the check to name.
            return (*results, *backward([c.astype(y.dtype) for c, y in zip(cotangents, differentiated, strict=True)]))

        def bind_both(*arrays: Array) -> Call:
            return jax.tree_util.Partial(both_passes, arrays[: -len(outputs)], arrays[-len(outputs) :])

        return bind_both

    @contextmanager
    def in_float64(self, function: Any) -> Iterator[ReferenceBackend]:
        """On the CPU, since a TPU has no float64."""
        cpu = jax.local_devices(backend="cpu")[0]
        with jax.enable_x64(True), jax.default_device(cpu):
            yield OneDevice(cpu)

    def as_usually_run(self, function: Callable[..., Any], scalars: Sequence[int]) -> Callable[..., Any]:
        return jax.jit(function, static_argnums=scalars)

    def count_flops(self, bind: Binder, tensors: Sequence[Tensor]) -> int | None:
        shapes = [jax.ShapeDtypeStruct(tensor.shape, jnp.dtype(tensor.dtype)) for tensor in tensors]
        costs = jax.jit(lambda *arrays: bind(*arrays)()).lower(*shapes).cost_analysis() or {}
        return int(max(costs.get("flops", 0), 0)) or None


class OneDevice(JaxArrays):
    """A device that JAX has already opened, timed by the host's clock."""

    def __init__(self, device: Any) -> None:
        super().__init__([device])
        on_cpu = device.platform == "cpu"
        self.device = Device(name=cpu_name() if on_cpu else device.device_kind, kind=device.platform, versions=VERSIONS)
