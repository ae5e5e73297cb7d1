"""torch tensors on any device. As it stands this is the CPU; an accelerator adds its waiting, timing and memory."""

from typing import Any

import torch
from numpy.typing import NDArray

from kernelmark.backend import Array, Backend, Device
from kernelmark.backends.host import cpu_name
from kernelmark.workloads.tensor import Tensor


class Torch(Backend):
    strided = torch

    def __init__(self, torch_device: Any, device: Device) -> None:
        self.torch_device, self.device = torch.device(torch_device), device

    def upload(self, tensor: Tensor) -> Array:
        return self.refill(
            torch.empty(tensor.shape, dtype=getattr(torch, tensor.dtype), device=self.torch_device), tensor
        )

    def refill(self, array: Array, tensor: Tensor) -> Array:
        return array.copy_(torch.tensor(tensor.values))

    def download(self, array: Array) -> tuple[NDArray[Any], str]:
        if not isinstance(array, torch.Tensor):
            raise TypeError(f"expected a torch tensor, not {type(array).__name__}")
        host = array.detach().cpu()
        return (host.float() if host.itemsize == 2 else host).numpy(), str(array.dtype).removeprefix("torch.")

    def poison(self, array: Array) -> None:
        array.detach().fill_(torch.nan)


def on_cpu(notice: str | None) -> Torch:
    return Torch("cpu", Device(name=cpu_name(), kind="cpu", notice=notice, versions={"torch": str(torch.__version__)}))
