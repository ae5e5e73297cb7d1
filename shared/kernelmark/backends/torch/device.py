"""torch tensors on any device. An accelerator adds only its waiting, timing and memory."""

import sys
from abc import abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import metadata
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray

from kernelmark.backend import HOST_TIMER, Array, Binder, Call, Device, Settings, Switch
from kernelmark.backends.host import COPIED_FLOATS, checksum, cpu_name, peak_bandwidth, peak_flops
from kernelmark.backends.reference import ReferenceBackend
from kernelmark.backends.torch import gradients, weights
from kernelmark.backends.torch.float64 import computing_in_float64, keeping_attributes
from kernelmark.backends.torch.switches import switches
from kernelmark.errors import Unsupported, UsageError
from kernelmark.registry import PRECISIONS
from kernelmark.workloads import Case, guards
from kernelmark.workloads.projection import ON_DEVICE, ON_HOST, Projection
from kernelmark.workloads.tensor import Tensor

_POISON_FOR_INTEGERS = 113  # it fits in each of their types
_VALUES_FILLED_IN_PARALLEL = 2**17
_MOST_RECOMPILES = 256  # of one function on one case, as when it is tuned


@cache
def versions() -> dict[str, str]:
    found = {"torch": str(torch.__version__)}
    for name in ("triton", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


class Torch(ReferenceBackend):
    framework = "torch"
    torch_device: Any
    strided = torch
    out_of_memory: ClassVar[tuple[str, ...]] = ()  # how the device words it in a plain RuntimeError

    def upload(self, tensor: Tensor) -> Array:
        array = guards.guarded(torch, tensor.shape, getattr(torch, tensor.dtype), self.torch_device)
        return self.refill(array.detach(), tensor)

    def guards_hold(self, array: Array) -> bool:
        return guards.intact(torch.empty(0, dtype=torch.uint8, device=array.device).set_(array.untyped_storage()))

    def refill(self, array: Array, tensor: Tensor) -> Array:
        array.detach().copy_(torch.tensor(tensor.values, dtype=array.dtype, device="cpu"))
        return array

    def plain(self, array: Array) -> Array:
        """An output's memory as an ordinary tensor, without whatever a subclass would compute when it is read."""
        kind = type(array)
        if not issubclass(kind, torch.Tensor):
            raise TypeError(f"expected a torch tensor, not {kind.__name__}")
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(
                f"returned a {kind.__name__}, which may compute its values when read; return a plain tensor"
            )
        with torch._C.DisableTorchFunctionSubclass():
            array = torch.Tensor.detach(array)
        if array.device != self.torch_device:
            raise TypeError(f"expected a tensor on {self.torch_device}, not on {array.device}")
        return array

    def download(self, array: Array) -> tuple[NDArray[Any], str]:
        host = self.plain(array).cpu()
        is_narrow = host.is_floating_point() and host.itemsize < 4
        return (host.float() if is_narrow else host).numpy(force=True), str(host.dtype).removeprefix("torch.")

    def poison(self, array: Array) -> None:
        with torch.inference_mode():  # the only mode that may write to every tensor
            array = self.plain(array)
            array.fill_(torch.nan if array.is_floating_point() else _POISON_FOR_INTEGERS)

    def shares_memory(self, one: Array, other: Array) -> bool:
        return bool(self.plain(one).untyped_storage().data_ptr() == self.plain(other).untyped_storage().data_ptr())

    @property
    def projects(self) -> bool:  # type: ignore[override]
        return self.torch_device.type != "mps"  # which has no float64

    def project(self, matrix: Array, projection: Projection) -> NDArray[Any]:
        in_float64 = partial(torch.as_tensor, dtype=torch.float64, device=self.torch_device)
        at_once = ON_HOST if self.torch_device.type == "cpu" else ON_DEVICE
        return projection.of(self.plain(matrix), in_float64, at_once).numpy(force=True)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.device == self.torch_device

    def strides(self, array: Array) -> tuple[int, ...] | None:
        return None if array.is_contiguous() else array.stride()

    def as_strided(self, flat: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        return flat.as_strided(shape, strides)

    @contextmanager
    def in_float64(self, function: Any) -> Iterator[ReferenceBackend]:
        on_host = self.torch_device.type == "mps"  # which has no float64
        backend = Cpu(Settings()) if on_host else self
        with keeping_attributes(function), computing_in_float64(on_host):
            yield backend

    def with_gradients(
        self,
        bind: Binder,
        inputs: Sequence[int],
        outputs: Sequence[int],
        weights: Sequence[Array] = (),
        written: Collection[int] = (),
    ) -> Binder:
        return gradients.with_gradients(bind, inputs, outputs, weights, written)

    def weights(self, function: Any, run: Call) -> dict[str, Array]:
        return weights.weights(function, run)

    def matching_weights(self, own: Mapping[str, Array], wanted: Mapping[str, Array]) -> list[Array]:
        return weights.matching_weights(own, wanted)

    def count_flops(self, bind: Binder, tensors: Sequence[Tensor]) -> int | None:
        from kernelmark.backends.torch.flops import count_flops

        return count_flops(bind(*map(self.upload, tensors))) or None

    @classmethod
    def switches(cls) -> Mapping[str, Switch]:
        return switches()

    def start_threads(self) -> None:
        torch.ones(_VALUES_FILLED_IN_PARALLEL, device="cpu")

    def admit(self, case: Case) -> None:
        """Compiled code starts afresh, or it would be generalised over the shapes of earlier cases."""
        if self.owns_process and "torch._dynamo" in sys.modules:
            torch.compiler.reset()

    def capture(self, call: Call) -> Call:
        """After eight variants of a function, anyone's `torch.compile` would quietly run it eagerly."""
        if self.owns_process and (dynamo := sys.modules.get("torch._dynamo")):
            dynamo.config.recompile_limit = _MOST_RECOMPILES
            dynamo.config.fail_on_recompile_limit_hit = True
        return call

    def require_compiler(self, dtype: str) -> None:
        """Raise `Unsupported` if `torch.compile` can't make code of this dtype for the device."""

    def is_out_of_memory(self, error: BaseException) -> bool:
        # Under `torch.compile` the allocator's error arrives wrapped in another, but its words survive.
        worded = any(words in str(error) for words in ("DefaultCPUAllocator", *self.out_of_memory))
        return worded or isinstance(error, MemoryError | torch.OutOfMemoryError)


class Cpu(Torch):
    def __init__(self, settings: Settings, notice: str | None = None) -> None:
        self.timer, self.cache = settings.pick_timer(HOST_TIMER)
        self.torch_device = torch.device("cpu")
        self.device = Device(
            name=cpu_name(), kind="cpu", versions=versions(), threads=torch.get_num_threads(), notice=notice
        )

    def fingerprint(self, array: Array) -> Hashable:
        array = self.plain(array)
        return array.dtype, array.shape, checksum(array.contiguous().reshape(-1).view(torch.uint8).numpy())

    def peaks(self) -> tuple[dict[str, float], float | None]:
        flops = dict.fromkeys(PRECISIONS, peak_flops(self, lambda size: torch.ones(size, size, dtype=torch.float32)))
        with suppress(AttributeError, RuntimeError):  # a build without oneDNN
            if torch.ops.mkldnn._is_mkldnn_bf16_supported():  # elsewhere it is emulated, and takes seconds
                native = peak_flops(self, lambda size: torch.ones(size, size, dtype=torch.bfloat16))
                flops |= dict.fromkeys(("tf32", "float16", "bfloat16"), max(native, flops["float32"]))
        return flops, peak_bandwidth(self, torch.ones(2, COPIED_FLOATS, dtype=torch.float32))

    def require_compiler(self, dtype: str) -> None:
        from torch._inductor import cpp_builder, exc

        try:
            cpp_builder.get_cpp_compiler()
        except exc.InvalidCxxCompiler:
            raise Unsupported("torch.compile needs a C++ compiler on the CPU: install g++, or set CXX") from None


class Accelerator(Torch):
    kind: ClassVar[str]

    def __init__(self, settings: Settings, index: int) -> None:
        self.torch_device = torch.device(self.kind, index)

    @staticmethod
    @abstractmethod
    def obstacle(index: int) -> str | None:
        """Why this device can't be used, if it can't."""


def open_device(settings: Settings, accelerator: type[Accelerator], cpu: type[Cpu] = Cpu) -> Torch:
    """The accelerator. The CPU stands in only under `auto`, and says so."""
    kind, index = settings.pick_device(accelerator.kind)
    torch.set_float32_matmul_precision("highest")
    torch.ones(2**20, device="cpu").sum()  # start torch's threads, or they would be taken for the first kernel's
    if kind == "cpu":
        return cpu(settings)
    obstacle = accelerator.obstacle(index or 0)
    if obstacle is None:
        return accelerator(settings, index or 0)
    if kind != "auto":
        raise UsageError(f"no device {settings.device}: {obstacle}")
    return cpu(
        settings, f"No {accelerator.kind.upper()} device ({obstacle}): running on the CPU, and every row says so."
    )
