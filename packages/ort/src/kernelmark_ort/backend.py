"""Choose between the CUDA provider and the CPU's."""

from kernelmark.backend import Settings
from kernelmark.errors import UsageError
from kernelmark_ort.cuda import Cuda, NoCuda
from kernelmark_ort.device import Ort


def open_backend(settings: Settings) -> Ort:
    kind, index = settings.pick_device("cuda")
    if kind == "cpu":
        return Ort(settings)
    try:
        return Cuda(settings, index or 0)
    except NoCuda as reason:
        if kind == "cuda":
            raise UsageError(f"--device {settings.device}: {reason}") from reason
        return Ort(settings, notice=f"Running on the CPU: {reason}.")
