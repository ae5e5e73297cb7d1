"""Choose an adapter, and say what it is."""

import os
from collections.abc import Sequence
from typing import Any

import wgpu

from kernelmark.backend import Device, Settings
from kernelmark.backends.host import cpu_name
from kernelmark.errors import UsageError

_BEST_FIRST = {"DiscreteGPU": 0, "IntegratedGPU": 1}
_SOFTWARE = "Mesa's software adapter (on Debian and Ubuntu, `apt install mesa-vulkan-drivers`)"
_DRIVER = "the GPU's Vulkan driver (in an NVIDIA container, set NVIDIA_DRIVER_CAPABILITIES=all)"


def available() -> list[Any]:
    if "XDG_RUNTIME_DIR" not in os.environ:  # a server, where Mesa's search for a display would print errors
        os.environ.setdefault("WAYLAND_DISPLAY", os.devnull)
    return list(wgpu.gpu.enumerate_adapters_sync())


def is_software(adapter: Any) -> bool:
    return bool(adapter.info["adapter_type"] == "CPU")


def candidates(adapters: Sequence[Any], software: bool) -> list[Any]:
    """Discrete GPUs first. OpenGL offers the same devices again with fewer features, so it is the last resort."""
    found = [adapter for adapter in adapters if is_software(adapter) == software]
    native = [adapter for adapter in found if not adapter.info["backend_type"].startswith("OpenGL")]
    return sorted(native or found, key=lambda adapter: _BEST_FIRST.get(adapter.info["adapter_type"], 2))


def choose(adapters: Sequence[Any], settings: Settings) -> Any:
    kind, index = settings.pick_device("gpu")
    gpus, software = candidates(adapters, software=False), candidates(adapters, software=True)
    offered = {"gpu": gpus, "cpu": software, "auto": gpus or software}[kind]
    if (index or 0) < len(offered):
        return offered[index or 0]
    if offered:
        listed = ", ".join(f"gpu:{n} ({adapter.info['device']})" for n, adapter in enumerate(gpus))
        raise UsageError(f"there is no {settings.device}; choose from {listed}")
    wanted, remedy = {
        "gpu": ("GPU", _DRIVER),
        "cpu": ("software adapter", _SOFTWARE),
        "auto": ("adapter", f"{_DRIVER}, or {_SOFTWARE}"),
    }[kind]
    raise UsageError(f"WebGPU found no {wanted}; install {remedy}")


def describe(adapter: Any, settings: Settings) -> Device:
    info, software = adapter.info, is_software(adapter)
    timed = not software or settings.device == "cpu"
    notices = []
    if not timed:
        notices.append(
            "WebGPU found no GPU, so kernels are checked on a software adapter (cpu), and not timed. "
            f"Pass --device cpu to time them there, or install {_DRIVER}."
        )
    if info["backend_type"].startswith("OpenGL"):
        notices.append(f"This adapter uses OpenGL. For Vulkan, install {_SOFTWARE if software else _DRIVER}.")
    return Device(
        name=f"{info['device']} on {cpu_name()}" if software else info["device"],
        kind="cpu" if software else "gpu",
        versions={"wgpu": wgpu.__version__},
        driver=" ".join(filter(None, [info["backend_type"], f"({info['adapter_type']})", info["description"]])),
        notice=" ".join(notices) or None,
        timed=timed,
    )
