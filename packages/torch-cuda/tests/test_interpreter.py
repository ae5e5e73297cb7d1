"""Kernels as users write them for a GPU, in the interpreter."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime.errors import InterpreterError

from kernelmark.backend import Settings
from kernelmark.errors import Unsupported
from kernelmark_cuda.backend import open_backend

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU compiles these")


@pytest.fixture(autouse=True)
def backend():
    return open_backend(Settings())


@triton.jit
def apply(x, y, out, FUNCTION: tl.constexpr, SIDE: tl.constexpr = 32):
    at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    tl.store(out + at, FUNCTION(tl.load(x + at), tl.load(y + at)))


def normal(seed, dtype=torch.bfloat16):
    return torch.randn(32, 32, generator=torch.Generator().manual_seed(seed)).to(dtype)


def interpret(function, x, y, dtype=torch.bfloat16):
    out = torch.empty(32, 32, dtype=dtype)
    apply[(1,)](x, y, out, function)
    return out


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, y: x * y - x + 0.5, None),
        (lambda x, y: -tl.abs(x), lambda x, y: -x.abs()),
        (lambda x, y: tl.where(x < y, x, 2.0), lambda x, y: torch.where(x < y, x, 2.0)),
        (lambda x, y: tl.maximum(x, y), torch.maximum),
        (lambda x, y: tl.fma(x, y, x), lambda x, y: x.float() * y + x),
        (lambda x, y: x - tl.max(x, 1)[:, None], lambda x, y: x.float() - x.amax(1, keepdim=True)),
        (lambda x, y: (x * 9).to(tl.int32).to(tl.bfloat16), lambda x, y: (x * 9).int()),
        (lambda x, y: x.to(tl.float16), lambda x, y: x.half()),
        (lambda x, y: tl.join(x, y).split()[1].T, lambda x, y: y.T),
        (lambda x, y: x.to(tl.int16, bitcast=True) & 255, lambda x, y: x.view(torch.int16) & 255),
    ],
)
def test_bfloat16_arithmetic_is_torchs_to_the_bit(function, expected):
    x, y = normal(0), normal(1)
    assert torch.equal(interpret(function, x, y), (expected or function)(x, y).bfloat16())


def test_a_bfloat16_product_keeps_its_float32_sums():
    x, y = normal(0), normal(1)
    torch.testing.assert_close(interpret(lambda x, y: tl.dot(x, y), x, y, torch.float32), x.float() @ y.float())


def test_any_float32_is_rounded_as_asked():
    bits = torch.randint(-(2**31), 2**31, (32, 32), generator=torch.Generator().manual_seed(0)).int()
    bits[:8] = bits[:8] & -0x10000 | 0x8000  # ties
    bits[8, :4] = torch.tensor([-1, 0x7F7FFFFF, 0x7F800000, 0x7F800001])  # NaN, the largest, infinity, NaN
    x = bits.view(torch.float32)
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(interpret(lambda x, y: x, x, x), x.bfloat16(), **exactly)
    truncated = torch.where(x.isnan(), x, (bits & -0x10000).view(torch.float32)).bfloat16()
    torch.testing.assert_close(interpret(lambda x, y: x.to(tl.bfloat16, "rtz"), x, x), truncated, **exactly)


@triton.jit
def tanh(x, y):
    return libdevice.tanh(x)


@triton.jit
def accumulate(x, out):
    tl.atomic_add(out, tl.load(x))


def test_what_the_interpreter_cannot_do_is_declined_but_a_kernels_own_error_is_not():
    x = normal(0)
    for words, function in {
        "accumulates in bfloat16": lambda x, y: x + tl.sum(x, 0)[None, :],
        "libdevice.tanh": tanh,
        "inline assembly": lambda x, y: tl.inline_asm_elementwise("", "=h,h", [x], tl.bfloat16, True, 1),
    }.items():
        with pytest.raises(Unsupported, match=words):
            interpret(function, x, x)
    with pytest.raises(Unsupported, match="atomic"):
        accumulate[(1,)](x, normal(1))
    with pytest.raises(InterpreterError):
        interpret(lambda x, y: x.reshape(7), x, x)


def test_an_autotuned_kernel_runs_its_first_configuration_and_is_not_timed(backend):
    tuned = triton.autotune([triton.Config({"SIDE": side}) for side in (32, 16)], key=[])(apply)
    x, out = normal(0), normal(1)
    backend.interpreted()
    tuned[(1,)](x, x, out, lambda x, y: x + y)
    assert torch.equal(out, x + x)
    assert backend.interpreted()


def test_a_file_may_ask_the_driver_for_its_device_as_tritons_tutorials_do():
    driver = triton.runtime.driver.active
    assert (driver.get_active_torch_device().type, driver.get_current_target().backend) == ("cpu", "cuda")
    with pytest.raises(Unsupported, match="needs a GPU"):
        driver.utils.get_device_properties(0)


@triton.jit
def scaled_tanh(x, out, scale):
    places = tl.arange(0, 32)
    tl.store(out + places, libdevice.tanh(tl.load(x + places)) * scale.to(tl.float32))


def test_libdevice_and_float_arguments_work_as_on_a_gpu():
    x, out = torch.linspace(-3, 3, 32), torch.empty(32)
    scaled_tanh[(1,)](x, out, 0.5)
    torch.testing.assert_close(out, x.tanh() / 2)
