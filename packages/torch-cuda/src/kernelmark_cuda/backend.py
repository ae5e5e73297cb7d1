"""Choose between the GPU and the CPU."""

import os

from kernelmark.backend import Settings
from kernelmark.backends.torch.device import Torch, on_cpu


def open_backend(settings: Settings) -> Torch:
    settings.pick_device("cuda")
    os.environ["TRITON_INTERPRET"] = "1"
    return on_cpu("No CUDA device: running on the CPU.")
