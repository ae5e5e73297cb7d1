"""ONNX Runtime's arrays, which are `OrtValue`s, and its sessions. As it stands this is the CPU provider."""

import ctypes
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from kernelmark.backend import HOST_TIMER, Array, Backend, Device, Settings
from kernelmark.backends.host import cpu_name
from kernelmark.errors import Unsupported
from kernelmark.workloads import Case
from kernelmark.workloads.precision import numpy_dtype, widened
from kernelmark.workloads.tensor import Tensor

VERSIONS = {"onnxruntime": ort.__version__, "onnx": onnx.__version__}

_NO_MEMORY = ("failed to allocate", "bad_alloc", "out of memory", "alloc_failed", "smaller than requested bytes")


def _threads() -> int:
    """ONNX Runtime's own count ignores both `OMP_NUM_THREADS` and the cores that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def new_run_options() -> Any:
    options = ort.RunOptions()
    # No graph capture, as by default. Left unset, each call raises and catches a C++ exception in looking it up.
    options.add_run_config_entry("gpu_graph_id", "-1")
    return options


class Ort(Backend):
    provider = "CPUExecutionProvider"
    index = 0
    largest_tensor: int | None = None  # elements

    def __init__(self, settings: Settings, notice: str | None = None) -> None:
        self.timer, self.cache = settings.pick_timer(HOST_TIMER)
        self.device = Device(name=cpu_name(), kind="cpu", versions=VERSIONS, threads=_threads(), notice=notice)
        self.run_options = new_run_options()

    def working_size(self, case: Case) -> int:
        """Bytes an element of a product. The CPU provider widens 16-bit operands."""
        return 4

    def provider_options(self) -> dict[str, str]:
        return {}

    def session_options(self) -> Any:
        options = ort.SessionOptions()
        options.log_severity_level = 4  # errors are raised too, and become rows
        options.intra_op_num_threads = self.device.threads or 1
        # Each session has its own pool, which would go on spinning while the next kernel is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # A memory pattern is one more block beside the first call's, which the arena keeps: twice the memory.
        options.enable_mem_pattern = False
        return options

    def session(self, model: Any) -> Any:
        """A session that runs all of a model on this device."""
        providers = [(self.provider, self.provider_options())]
        try:
            return ort.InferenceSession(model.SerializeToString(), self.session_options(), providers, enable_fallback=0)
        except (errors.NotImplemented, errors.Fail) as error:
            if isinstance(error, errors.Fail) and "fallback to CPU EP" not in str(error):
                raise
            dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type).name
            *others, last = sorted({node.op_type for node in model.graph.node})
            which = f"at least one of {', '.join(others)} and {last}" if others else last
            raise Unsupported(f"the {self.device.kind.upper()} provider has no {dtype} kernel for {which}") from error

    def copy(self, target: int, source: int, size: int) -> None:
        """Between two addresses, one of which is the host's."""
        ctypes.memmove(target, source, size)

    def fill(self, target: int, byte: int, size: int) -> None:
        ctypes.memset(target, byte, size)

    def empty(self, shape: Sequence[int], element_type: int) -> Array:
        return ort.OrtValue.ortvalue_from_shape_and_type(list(shape), element_type, self.device.kind, self.index)

    def put(self, values: NDArray[Any]) -> Array:
        return self._write(self.empty(values.shape, onnx.helper.np_dtype_to_tensor_dtype(values.dtype)), values)

    def _write(self, array: Array, values: NDArray[Any]) -> Array:
        host = np.ascontiguousarray(values)
        self.copy(array.data_ptr(), host.ctypes.data, host.nbytes)
        return array

    def get(self, array: Array) -> NDArray[Any]:
        """A copy on the host, in the array's own dtype. `OrtValue.numpy` knows neither bfloat16 nor our stream."""
        if not isinstance(array, ort.OrtValue) or not array.is_tensor():
            raise TypeError(f"expected an OrtValue that holds a tensor, not {type(array).__name__}")
        if array.device_name() != self.device.kind:
            raise TypeError(f"expected an OrtValue on {self.device.kind}, not on {array.device_name()}")
        host = np.empty(array.shape(), onnx.helper.tensor_dtype_to_np_dtype(array.element_type()))
        self.copy(host.ctypes.data, array.data_ptr(), host.nbytes)
        return host

    def upload(self, tensor: Tensor) -> Array:
        return self.put(np.asarray(tensor.values, numpy_dtype(tensor.dtype)))

    def refill(self, array: Array, tensor: Tensor) -> Array:
        return self._write(array, np.asarray(tensor.values, numpy_dtype(tensor.dtype)))

    def download(self, array: Array) -> tuple[NDArray[Any], str]:
        host = self.get(array)
        return widened(host), host.dtype.name

    def poison(self, array: Array) -> None:
        self.fill(array.data_ptr(), 0xFF, array.tensor_size_in_bytes())  # NaN in every float format

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _NO_MEMORY)
