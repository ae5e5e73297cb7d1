from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.backend import HOST_TIMER, Array, Backend, Device, Job, Settings
from kernelmark.backends.host import cpu_name
from kernelmark.errors import Unsupported
from kernelmark.workloads import Case
from kernelmark.workloads.precision import ROUNDOFF
from kernelmark.workloads.tensor import Tensor


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)


def _blas() -> dict[str, Any]:
    """The BLAS in use, where threadpoolctl is there to say. A bare interpreter under `ab` may lack it."""
    pools = import_module("threadpoolctl").threadpool_info() if find_spec("threadpoolctl") else []
    return next((pool for pool in pools if pool["user_api"] == "blas"), {})


class NumPy(Backend):
    strided = np

    def __init__(self, settings: Settings) -> None:
        settings.pick_device(None)
        self.timer, self.cache = settings.pick_timer(HOST_TIMER)
        blas = _blas()
        driver = " ".join(str(blas[key]) for key in ("internal_api", "version", "architecture") if key in blas)
        self.device = Device(name=cpu_name(), kind="cpu", driver=driver or None, threads=blas.get("num_threads"))

    def peaks(self) -> tuple[dict[str, float], float | None]:
        """The best of a few float32 products, and of a few copies that don't fit in the caches."""
        square, (source, target) = np.ones((768, 768), np.float32), np.ones((2, 2**24), np.float32)
        product_ns = min(self.time([Job(lambda: square @ square)] * 20)).ns
        copy_ns = min(self.time([Job(lambda: np.copyto(target, source))] * 5)).ns
        flops = 2 * len(square) ** 3 / product_ns * 1e9
        return dict.fromkeys(ROUNDOFF, flops), 2 * source.nbytes / copy_ns * 1e9

    def admit(self, case: Case) -> None:
        if case.dtype == "bfloat16" and not find_spec("ml_dtypes"):
            raise Unsupported("NumPy needs ml_dtypes for bfloat16: pip install ml_dtypes")

    def upload(self, tensor: Tensor) -> Array:
        return np.array(tensor.values, numpy_dtype(tensor.dtype), order="C")

    def refill(self, array: Array, tensor: Tensor) -> Array:
        array[...] = tensor.values
        return array

    def download(self, array: Array) -> tuple[NDArray[Any], str]:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"expected a NumPy array, not {type(array).__name__}")
        return np.asarray(array, np.float32 if array.itemsize == 2 else None), array.dtype.name

    def poison(self, array: Array) -> None:
        if array.flags.writeable:
            array[...] = np.nan
