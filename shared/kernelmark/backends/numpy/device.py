from collections.abc import Hashable, Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.backend import HOST_TIMER, Array, Device, Settings, Switch
from kernelmark.backends.host import COPIED_FLOATS, checksum, cpu_name, peak_bandwidth, peak_flops
from kernelmark.backends.reference import ReferenceBackend
from kernelmark.registry import PRECISIONS
from kernelmark.workloads import Case, guards
from kernelmark.workloads.precision import is_float, numpy_dtype, widened
from kernelmark.workloads.projection import Projection
from kernelmark.workloads.tensor import Tensor


@cache
def _blas() -> Any:
    """The BLAS in use, where threadpoolctl is there to say. A bare interpreter under `ab` may lack it."""
    if not find_spec("threadpoolctl"):
        return None
    libraries = import_module("threadpoolctl").ThreadpoolController().lib_controllers
    return next((library for library in libraries if library.user_api == "blas"), None)


def _owner(array: NDArray[Any]) -> NDArray[Any]:
    return _owner(array.base) if isinstance(array.base, np.ndarray) else array


class NumPy(ReferenceBackend):
    framework = "numpy"
    strided = np
    projects = True

    def __init__(self, settings: Settings) -> None:
        settings.pick_device(None)
        self.timer, self.cache = settings.pick_timer(HOST_TIMER)
        blas = _blas().info() if _blas() else {}
        driver = " ".join(str(blas[key]) for key in ("internal_api", "version", "architecture") if key in blas)
        self.device = Device(name=cpu_name(), kind="cpu", driver=driver or None, threads=blas.get("num_threads"))

    @classmethod
    def switches(cls) -> Mapping[str, Switch]:
        blas = _blas()
        return {"threads": Switch(blas.get_num_threads, blas.set_num_threads)} if blas else {}

    def peaks(self) -> tuple[dict[str, float], float | None]:
        flops = peak_flops(self, lambda size: np.ones((size, size), np.float32))
        return dict.fromkeys(PRECISIONS, flops), peak_bandwidth(self, np.ones((2, COPIED_FLOATS), np.float32))

    def admit(self, case: Case) -> None:
        numpy_dtype(case.dtype)  # declines a dtype that this interpreter lacks

    def upload(self, tensor: Tensor) -> Array:
        return self.refill(guards.guarded(np, tensor.shape, numpy_dtype(tensor.dtype), "cpu"), tensor)

    def guards_hold(self, array: Array) -> bool:
        return guards.intact(array.base)

    def refill(self, array: Array, tensor: Tensor) -> Array:
        array[...] = tensor.values
        return array

    def _plain(self, array: Array) -> NDArray[Any]:
        if not issubclass(type(array), np.ndarray | np.generic):  # `isinstance` would believe a proxy
            raise TypeError(f"expected a NumPy array, not {type(array).__name__}")
        return np.asarray(array)  # only its memory counts, and not what a subclass would compute when it is read

    def download(self, array: Array) -> tuple[NDArray[Any], str]:
        array = self._plain(array)
        return widened(array), array.dtype.name

    def fingerprint(self, array: Array) -> Hashable:
        array = self._plain(array)
        return array.dtype, array.shape, checksum(array)

    def project(self, matrix: Array, projection: Projection) -> NDArray[Any]:
        return projection.of(self._plain(matrix))

    def poison(self, array: Array) -> None:
        if self.is_array(array) and array.flags.writeable:
            np.asarray(array)[...] = np.nan if is_float(array.dtype.name) else np.array(-1).astype(array.dtype)

    def shares_memory(self, one: Array, other: Array) -> bool:
        return _owner(self._plain(one)) is _owner(self._plain(other)) or np.may_share_memory(one, other)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def strides(self, array: Array) -> tuple[int, ...] | None:
        return None if array.flags.c_contiguous else tuple(stride // array.itemsize for stride in array.strides)

    def as_strided(self, flat: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        block = flat.base  # with the guard bytes, which `guards_hold` finds as the view's base too
        offset = flat.ctypes.data - block.ctypes.data
        return np.ndarray(shape, flat.dtype, block, offset, [stride * flat.itemsize for stride in strides])
