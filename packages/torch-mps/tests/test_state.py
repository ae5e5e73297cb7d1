"""torch's side of the guards against one kernel's state, stray reads and lazy results."""

import os
import subprocess
import sys

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from kernelmark.backends.torch.sdpa import attention_operator
from kernelmark.registry import Kernel
from kernelmark.run.worker.checking import first_check
from kernelmark.run.worker.timing import take_samples
from kernelmark.workloads import Attention, Gram

SMALL = Gram(rows=8, cols=8)
CHANGES = {
    "threads": lambda: torch.set_num_threads(torch.get_num_threads() + 1),
    "grad": lambda: torch.set_grad_enabled(False),
    "tf32": lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
    "tf32, the newer way": lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    "tf32 everywhere": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    "convolutions": lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
    "medium precision": lambda: torch.set_float32_matmul_precision("medium"),
    "flash": lambda: torch.backends.cuda.enable_flash_sdp(False),
    "reductions": lambda: setattr(torch.backends.cuda.matmul, "allow_bf16_reduced_precision_reduction", False),
    "benchmark": lambda: setattr(torch.backends.cudnn, "benchmark", True),
    "autocast": lambda: torch.set_autocast_enabled("cpu", True),
    "dtype": lambda: torch.set_default_dtype(torch.float64),
}


def checked(active, slot, set_up):
    return first_check(active, slot, Kernel(name="", workload="", backend="", set_up=set_up), {}, True)


@pytest.mark.parametrize("change", CHANGES)
def test_state_is_restored_in_both_directions(backend, change):
    usual = backend.save_state()
    CHANGES[change]()
    changed = backend.save_state()
    assert changed != usual
    for state in (usual, changed, usual):
        backend.restore_state(state)
        assert backend.save_state() == state


def test_turning_flash_off_affects_only_that_kernel(backend, active_case):
    operators = {"off": set(), "usual": set()}

    def attend(name):
        def call(*inputs):
            operators[name].add(attention_operator(lambda: scaled_dot_product_attention(*inputs)))
            return scaled_dot_product_attention(*inputs)

        return call

    case = Attention(heads=1, q_len=16, kv_len=16, head_dim=16)
    active = active_case(backend, case)
    off = checked(active, 0, lambda case: CHANGES["flash"]() or attend("off"))
    usual = checked(active, 1, lambda case: attend("usual"))
    take_samples(active, [(0, 1), (1, 1), (0, 1)])
    assert (off.state["sdpa.flash"], usual.state["sdpa.flash"]) == (False, True)
    assert torch.backends.cuda.flash_sdp_enabled()
    if backend.device.kind == "cpu":
        assert (operators["off"], "math" in operators["usual"]) == ({"math"}, False)


def test_stray_reads_and_writes_show(backend, active_case):
    def reads(x):
        return x @ x.mT + 0 * x.as_strided((65,), (1,))[-1]

    def writes(x):
        x.as_strided((65,), (1,))[-1] = 0
        return x @ x.mT

    assert "NaN" in checked(active_case(backend, SMALL), 0, lambda case: reads).parity.problem
    assert "surroundings" in checked(active_case(backend, SMALL), 0, lambda case: writes).parity.problem


class ComputesInAFunction(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            x = args[0].as_subclass(torch.Tensor)
            return function(x @ x.mT, *args[1:], **kwargs or {})


class ComputesInDispatch(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return operator(args[0].source @ args[0].source.mT, *args[1:], **kwargs or {})


def wrapped(x):
    out = torch.Tensor._make_wrapper_subclass(ComputesInDispatch, x.shape, dtype=x.dtype, device=x.device)
    out.source = x
    return out


@pytest.mark.parametrize(
    ("call", "right"),
    [
        (lambda x: x.clone().as_subclass(ComputesInAFunction), False),
        (wrapped, False),
        (lambda x: torch.nn.Parameter(x @ x.mT), True),
    ],
)
def test_only_a_subclass_that_computes_when_read_is_refused(backend, active_case, call, right):
    assert (checked(active_case(backend, SMALL), 0, lambda case: call).parity.problem is None) == right


FIRST_USE_OF_TORCH = """
import numpy, torch, kernelmark
from kernelmark.backends.threads import KernelThreads

seen, alive = set(), KernelThreads.alive
KernelThreads.alive = lambda self: seen.update(alive(self)) or alive(self)
x = torch.from_numpy(numpy.random.default_rng(0).standard_normal((400, 400), "float32"))
kernelmark.compare({"product": lambda x: 2 * x, "sum": lambda x: x + x}, args=(x,))
print(len(seen), "threads of the kernels")
"""


def test_torchs_own_pool_is_not_taken_for_a_kernels_threads():
    """If it were, every sample would wait for it to rest, and a verdict would take ten times as long."""
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", FIRST_USE_OF_TORCH], env=environment, text=True)
    assert printed == "0 threads of the kernels\n"
