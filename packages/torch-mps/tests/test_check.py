"""`kernelmark.check` and `kernelmark.compare` on torch: float64, gradients and modules."""

import pytest
import torch
from torch import nn

from kernelmark import Unsupported, check, compare

DTYPES = [torch.float32, torch.bfloat16]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def rmsnorm(x, w):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * w


def with_backward(change):
    """RMSNorm, whose gradients pass through `change(dx, each row's term of dw)`."""

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(context, x, w):
            context.save_for_backward(x, w)
            return nn.functional.rms_norm(x.float(), x.shape[-1:], w.float(), 1e-6).to(x.dtype)

        @staticmethod
        def backward(context, incoming):
            x, w = (saved.float() for saved in context.saved_tensors)
            scale = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
            weighted = incoming.float() * w
            dx = (weighted - x * scale * (weighted * x * scale).mean(-1, keepdim=True)) * scale
            return tuple(gradient.to(incoming.dtype) for gradient in change(dx, incoming.float() * x * scale))

    return Fused.apply


def detached_scale(x, w):
    return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6).detach()).to(x.dtype) * w


WRONG_GRADIENTS = {
    "a detached term": (detached_scale, "the gradient of x"),
    "a missing last row of dx": (
        with_backward(lambda dx, terms: (torch.cat([dx[:-1], 0 * dx[-1:]]), terms.sum(0))),
        "the gradient of x .*63",
    ),
    "a missing last row in dw": (with_backward(lambda dx, terms: (dx, terms[:-1].sum(0))), "the gradient of w"),
    "a sum over the wrong axis": (with_backward(lambda dx, terms: (dx, terms.sum(1))), "the gradient of w"),
    "no gradient at all": (lambda x, w: rmsnorm(x, w).detach(), "the gradient of x"),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("fault", WRONG_GRADIENTS)
def test_a_wrong_gradient_is_caught_and_named(dtype, fault):
    kernel, named = WRONG_GRADIENTS[fault]
    args = (torch.randn(64, 64, dtype=dtype), torch.randn(64, dtype=dtype))
    check(kernel, reference=rmsnorm, args=args)
    with pytest.raises(AssertionError, match=named):
        check(kernel, reference=rmsnorm, args=args, backward=True)


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float16], ids=str)
def test_a_right_gradient_passes(dtype):
    args = (torch.randn(64, 64, dtype=dtype), torch.randn(64, dtype=dtype))
    check(with_backward(lambda dx, terms: (dx, terms.sum(0))), reference=rmsnorm, args=args, backward=True)


def test_the_truth_is_in_float64_despite_casts_and_closed_over_weights():
    """This reference is inexact in float32, so a truth that stayed in float32 would fail the exact kernel."""
    weight = torch.randn(16, 16)

    def reference(x):
        return ((x.float() @ weight).to(torch.float32) + torch.full((1,), 2.0**16)) - 2**16

    check(lambda x: x @ weight, reference=reference, args=(torch.randn(32, 16),))
    assert torch.get_default_dtype() == torch.float32


def test_only_marked_tensors_get_gradients():
    x, table = torch.randn(8, 8), torch.randn(8, 8)
    with pytest.raises(AssertionError, match="the gradient of table"):
        check(lambda x, t: x * t.detach(), reference=lambda x, table: x * table, args=(x, table), backward=True)
    check(lambda x, t: x * t.detach(), reference=torch.mul, args=(x.requires_grad_(), table), backward=True)


class FrozenBias(nn.Linear):
    def forward(self, x):
        return nn.functional.linear(x, self.weight, self.bias.detach())


def test_a_modules_weights_get_their_gradients_checked():
    reference, kernel = nn.Linear(8, 4), FrozenBias(8, 4)
    kernel.load_state_dict(reference.state_dict())
    check(kernel, reference=reference, args=(torch.randn(16, 8),))
    with pytest.raises(AssertionError, match="the gradient of bias"):
        check(kernel, reference=reference, args=(torch.randn(16, 8),), backward=True)


def test_the_caller_finds_everything_as_it_was():
    """The convolution's bias has a true gradient of zero, which must neither fail the check nor decline it."""
    model = nn.Sequential(nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4))

    def meddling(x):
        torch.set_num_threads(1), torch.rand(1), torch.set_float32_matmul_precision("high")
        return model(x)

    def snapshot():
        tensors = [x, x.grad, torch.get_rng_state(), *model.state_dict().values()]
        switches = [torch.get_num_threads(), torch.get_float32_matmul_precision(), torch.is_grad_enabled()]
        return [tensor.tolist() for tensor in tensors], switches, [weight.grad for weight in model.parameters()]

    x = torch.randn(8, 4, 16, requires_grad=True)
    x.grad = torch.ones_like(x)
    before = snapshot()
    rows = compare({"model": model, "meddling": meddling}, (x,), backward=True)
    assert [(row.status, row.message) for row in rows] == [("ok", None)] * 2
    assert rows[0].flops == 3 * 2 * 8 * 4 * 14 * 4 * 3
    assert snapshot() == before


def test_dropout_is_declined():
    with pytest.raises(Unsupported, match="random"):
        check(nn.Identity(), reference=nn.Dropout(0.01), args=(torch.randn(64, 64),))


def test_fp8_goes_in_and_out():
    def quantise(x, scale):
        return (x.float() * scale).clamp(-448, 448).to(torch.float8_e4m3fn)

    args = (torch.randn(32, 32).to(torch.float8_e5m2), 1.3)
    check(quantise, reference=quantise, args=args)
    with pytest.raises(AssertionError):
        check(lambda x, scale: quantise(x, 1.1 * scale), reference=quantise, args=args)


def test_named_tuples_and_ties():
    def top(x):
        return x.topk(4)

    def flipped(x):
        values, indices = x.flip(-1).topk(4)
        return values, x.shape[-1] - 1 - indices

    x = torch.randn(32, 256, dtype=torch.bfloat16)
    check(flipped, reference=top, args=(x,), ties=lambda indices, x: x.gather(-1, indices))


def test_a_module_is_not_left_with_what_it_kept_from_the_truths_run():
    class Remembering(nn.Linear):
        def forward(self, x):
            self.hidden = super().forward(self.hidden.copy_(x))
            return self.hidden.clone()

    model = Remembering(4, 4)
    model.hidden = torch.empty(8, 4)
    with torch.no_grad():
        check(lambda x: nn.Linear.forward(model, x), reference=model, args=(torch.randn(8, 4),))
    assert model.hidden.dtype == torch.float32
