"""The launches after the first, which the interpreter never makes. The driver and the binary are stand-ins."""

from types import SimpleNamespace

import pytest
import torch
import triton
from triton.compiler import CompiledKernel

from kernelmark_cuda import launch
from kernelmark_cuda.relaunch import Launch


class Kernel:
    arg_names = ("x", "size")

    def __init__(self):
        self.dispatches, self.launches = 0, []
        self.binary = SimpleNamespace(function="function", packed_metadata="metadata", _init_handles=lambda: None)
        self.binary.launch_metadata = lambda *arguments: None
        self.binary.run = lambda *arguments: self.launches.append((torch.cuda.current_device(), *arguments))

    def __getitem__(self, grid):
        def dispatch(*arguments, **options):
            self.dispatches += 1
            CompiledKernel.__getitem__(self.binary, grid)(*arguments)
            return self.binary

        return dispatch


@pytest.fixture
def kernel(monkeypatch):
    current = [0]

    class Device:
        def __init__(self, device):
            self.index = device.index

        def __enter__(self):
            current.append(self.index)

        def __exit__(self, *error):
            current.pop()

    driver = SimpleNamespace(get_current_device=lambda: current[-1], get_current_stream=lambda index: f"on {index}")
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(torch.cuda, "current_device", driver.get_current_device)
    monkeypatch.setattr(torch.cuda, "device", Device)
    monkeypatch.setattr(launch, "INTERPRETED", False)
    return Kernel()


def test_a_second_launch_is_tritons_own_without_its_dispatch_and_on_the_tensors_device(kernel):
    again = Launch(kernel, 7, torch.device("cuda", 1), size=3)
    again("x")
    again("x")
    first, second = ((*arguments[:8], *arguments[10:]) for arguments in kernel.launches)  # all but the two hooks
    assert first == second == (1, 7, 1, 1, "on 1", "function", "metadata", None, "x", 3)
    assert kernel.dispatches == 1


def test_a_profiler_hears_of_every_launch(kernel, monkeypatch):
    monkeypatch.setattr(triton.knobs.runtime.launch_enter_hook, "calls", [print])
    again = Launch(kernel, 7, torch.device("cuda", 0), size=3)
    again("x")
    again("x")
    assert kernel.dispatches == 2
