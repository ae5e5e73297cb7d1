import sys
from dataclasses import replace
from math import prod

import pytest
import torch

from kernelmark.backends.torch import gpt2
from kernelmark.backends.torch.gpt2_case import Gpt2Step
from kernelmark.errors import Unsupported, UsageError
from kernelmark.registry import KERNELS
from kernelmark.run.worker.checking import first_check

SMALL = Gpt2Step(batch=3, sequence=9, layers=2, heads=3, width=24, vocab=50)


@pytest.mark.parametrize("name", ["eager", "sdpa"])
def test_the_loss_and_gradients_match_float64_from_restored_weights(check, name):
    found = check(SMALL, name)  # two steps, each judged as the first
    assert found.parity.problem is None
    assert 0 < found.parity.rel_error < 1e-5
    assert ("operator" in found.details) == (name == "sdpa")


@pytest.mark.usefixtures("check")
def test_one_wrong_gradient_is_found_although_the_loss_is_right(backend, active_case):
    def faulty(case, backend):
        model = gpt2.build_model(case, backend)
        model.transformer.h[1].ln_2.bias.register_hook(lambda gradient: 1.001 * gradient)
        return gpt2.training_step(case, backend, model)

    kernel = replace(KERNELS["torch-mps", "gpt2-step", "sdpa"], set_up=faulty)
    assert (
        "the gradient of h.1.ln_2.bias has relative error"
        in first_check(active_case(backend, SMALL), 0, kernel, {}, False).parity.problem
    )


def test_a_step_trains_every_weight_and_a_reset_also_forgets_adams_moments(backend):
    model = gpt2.build_model(SMALL, backend)
    plan, tokens = gpt2.training_step(SMALL, backend, model), backend.upload(SMALL.inputs(0)[0])

    def losses():
        plan.reset()
        return [plan.call(tokens)[0].item() for _ in range(3)]

    first = losses()
    assert first[0] > first[1] > first[2]
    assert losses() == pytest.approx(first, rel=1e-5)
    for weight, initial in zip(model.parameters(), SMALL.weights, strict=True):
        assert weight.shape == initial.shape
        assert not torch.equal(weight, backend.upload(initial))


def test_the_benchmark_is_gpt2_itself():
    case = Gpt2Step(**Gpt2Step.suites["sdpa"][0])
    count = sum(prod(tensor.shape) for tensor in case.weights)
    assert count == 124_439_808
    assert case.bytes() == 28 * count
    assert case.flops() == pytest.approx(6 * count * 4 * 512, rel=0.05)


def test_missing_transformers_is_named(check, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(Unsupported, match="pip install transformers"):
        check(SMALL, "sdpa")


def test_impossible_cases_are_refused(check):
    with pytest.raises(UsageError, match="multiple of heads"):
        Gpt2Step(width=100, heads=3)
    with pytest.raises(Unsupported, match="float32 only"):
        check(Gpt2Step(dtype="float16"), "eager")


@pytest.mark.usefixtures("check")
@pytest.mark.parametrize("mistake", [{"lr": 0.0}, {"lr": 1.02e-3}, {"betas": (0.8, 0.999)}, {"eps": 1e-4}], ids=str)
def test_a_wrong_update_is_found_although_the_first_step_is_right(backend, active_case, monkeypatch, mistake):
    adam = torch.optim.Adam
    monkeypatch.setattr(torch.optim, "Adam", lambda weights, **options: adam(weights, **options | mistake))
    found = first_check(active_case(backend, SMALL), 0, KERNELS["torch-mps", "gpt2-step", "eager"], {}, False)
    assert "third step of training" in found.parity.problem
