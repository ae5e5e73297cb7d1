"""`kernelmark.check` and `kernelmark.compare` on modules, and on functions that hold weights."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

from kernelmark import Unsupported, check, compare


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(4, 8, 16)


class FrozenBias(nn.Linear):
    def forward(self, x):
        return functional.linear(x, self.weight, self.bias.detach())


class Gated(nn.Module):
    def __init__(self, **layers):
        super().__init__()
        self.layers = nn.ModuleDict(layers)

    def forward(self, x):
        gate, up = (self.layers[name] for name in sorted(self.layers))
        return functional.silu(gate(x)) * up(x)


WRAPPERS = {
    "itself": lambda module: module,
    "closure": lambda module: lambda x: module(x),
    "method": lambda module: module.forward,
    "partial": partial,
}


@pytest.mark.parametrize(
    ("of_reference", "of_kernel"), [("itself", "closure"), ("closure", "itself"), ("method", "partial")]
)
def test_weights_get_their_gradients_checked_however_they_are_held(x, of_reference, of_kernel):
    linear, frozen = nn.Linear(16, 4), FrozenBias(16, 4)
    frozen.load_state_dict(linear.state_dict())
    against = partial(check, reference=WRAPPERS[of_reference](linear), args=(x,), backward=True)
    against(WRAPPERS[of_kernel](deepcopy(linear)))
    with pytest.raises(AssertionError, match="the gradient of bias"):
        against(WRAPPERS[of_kernel](frozen))


def test_a_bare_tensor_is_a_weight_but_one_computed_beforehand_is_not(x):
    weight = torch.randn(16, requires_grad=True)
    with pytest.raises(AssertionError, match="the gradient of weight 0"):
        check(lambda x: x * weight.detach(), reference=lambda x: x * weight, args=(x,), backward=True)
    table = weight.exp()
    check(lambda x: x * table.detach(), reference=lambda x: x * table, args=(x,), backward=True)


def test_weights_of_other_names_and_in_another_order_are_matched_by_their_values(x):
    gate, up = nn.Linear(16, 16), nn.Linear(16, 16)
    check(Gated(up=deepcopy(up), gate=deepcopy(gate)), reference=Gated(a=gate, b=up), args=(x,), backward=True)


def test_weights_that_match_nothing_are_declined(x):
    linear = nn.Linear(16, 4, bias=False)
    transposed = linear.weight.detach().T.clone().requires_grad_()
    with pytest.raises(Unsupported, match="can't be matched"):
        check(lambda x: x @ transposed, reference=linear, args=(x,), backward=True)


def test_a_module_that_ignores_its_fresh_weights_is_wrong(x):
    class Unscaled(nn.LayerNorm):
        def forward(self, x):
            return functional.layer_norm(x, (16,), bias=self.bias)

    class Unshifted(nn.LayerNorm):
        def forward(self, x):
            return functional.layer_norm(x, (16,), self.weight)

    reference, twin = nn.LayerNorm(16), nn.LayerNorm(16)
    pending = reference(x.requires_grad_()).sum()
    check(twin, reference=reference, args=(x,))
    for kernel in (Unscaled(16), Unshifted(16)):
        with pytest.raises(AssertionError, match="relative error"):
            check(kernel, reference=reference, args=(x,))
    for module in (reference, twin):
        assert (module.weight.tolist(), module.bias.tolist()) == ([1] * 16, [0] * 16)
    pending.backward()


def test_fresh_weights_stay_as_they_are_for_a_function_that_may_hold_a_copy(x):
    reference, copy = nn.LayerNorm(16), nn.LayerNorm(16)
    check(lambda x: copy(x), reference=reference, args=(x,))


def test_a_returned_slice_of_a_table_is_right_and_is_not_poisoned(x):
    table = nn.Parameter(torch.randn(32, 16))
    before = table.detach().clone()

    def with_rows(x):
        return x + 1, table[:8]

    rows = compare({"reference": with_rows, "same": with_rows, "shifted": lambda x: (x + 1, table[1:9])}, (x,))
    assert [row.status for row in rows] == ["ok", "ok", "wrong"]
    assert torch.equal(table, before)


def test_a_module_in_a_closure_keeps_its_statistics(x):
    norm, lazy = nn.BatchNorm1d(8), nn.LazyBatchNorm1d()
    check(lazy, reference=lambda x: norm(x), args=(x,))
    assert (norm.num_batches_tracked, norm.running_mean.any()) == (0, False)


def test_gradients_are_declined_where_autograd_is_off(x):
    linear = nn.Linear(16, 4)
    with torch.inference_mode(), pytest.raises(Unsupported, match="every gradient"):
        check(linear, reference=linear, args=(x,), backward=True)


def test_autocast_does_not_serve_a_stale_input(x):
    linear = nn.Linear(16, 4)
    with torch.autocast("cpu", torch.bfloat16):
        check(deepcopy(linear), reference=linear, args=(x,), backward=True)


def test_an_input_may_be_written_before_a_backward_pass(x):
    class Leaky(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.mark_dirty(x)
            return x.relu_()

        @staticmethod
        def backward(context, gradient):
            return gradient

    check(torch.relu_, reference=nn.ReLU(inplace=True), args=(x,), backward=True)
    check(torch.relu_, reference=nn.ReLU(), args=(x,), backward=True, written=[0])
    with pytest.raises(AssertionError, match="the gradient of input"):
        check(Leaky.apply, reference=nn.ReLU(inplace=True), args=(x,), backward=True)


def test_a_lookup_by_integers_is_declined_with_the_cause():
    table = nn.Embedding(10, 16)
    with pytest.raises(Unsupported, match="integers and masks are never varied"):
        check(table, reference=table, args=(torch.arange(10),))
