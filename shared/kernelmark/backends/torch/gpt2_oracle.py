"""GPT-2's training in float64 on the CPU, written out so as to share no code with `transformers` or `torch.optim`."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch.nn import functional

from kernelmark.backend import Array
from kernelmark.backends.torch.gpt2_case import LEARNING_RATE, Gpt2Step
from kernelmark.workloads.precision import Floats

_BETAS, _EPSILON = (0.9, 0.999), 1e-8  # Adam's defaults


def _loss(w: dict[str, Array], tokens: Array, layers: int, heads: int) -> Array:
    """Of one sequence: the mean cross-entropy of each next token."""

    def norm(name: str, x: Array) -> Array:
        return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"], eps=1e-5)

    def linear(name: str, x: Array) -> Array:
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    length = len(tokens)
    later = tokens.new_ones(length, length).triu(1).bool()
    x = w["wte.weight"][tokens] + w["wpe.weight"][:length]
    for block in (f"h.{i}" for i in range(layers)):
        qkv = linear(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x))
        q, k, v = qkv.view(length, 3, heads, -1).permute(1, 2, 0, 3)
        weights = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(later, -torch.inf).softmax(-1)
        x = x + linear(f"{block}.attn.c_proj", (weights @ v).transpose(0, 1).flatten(1))
        hidden = functional.gelu(linear(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x)), approximate="tanh")
        x = x + linear(f"{block}.mlp.c_proj", hidden)
    return functional.cross_entropy(norm("ln_f", x[:-1]) @ w["wte.weight"].T, tokens[1:])


def _backward(case: Gpt2Step, w: dict[str, Array], tokens: Array) -> Array:
    """Set each weight's gradient, and return the loss. It takes one sequence at a time, to save memory."""
    for weight in w.values():
        weight.grad = None
    total = torch.zeros((), dtype=torch.float64)
    for row in tokens:
        share = _loss(w, row, case.layers, case.heads) / len(tokens)
        share.backward()
        total += share.detach()
    return total


def _adam(weight: Array, moments: list[Array], step: int) -> None:
    corrected = []
    for power, beta in enumerate(_BETAS):
        moments[power] = beta * moments[power] + (1 - beta) * weight.grad ** (power + 1)
        corrected.append(moments[power] / (1 - beta**step))
    weight.detach().sub_(LEARNING_RATE * corrected[0] / (corrected[1].sqrt() + _EPSILON))


def loss_and_gradients(case: Gpt2Step, tokens: NDArray[Any], updates: int) -> tuple[Floats, dict[str, Floats]]:
    """After so many steps of training on the same tokens."""
    with torch.enable_grad(), torch.device("cpu"):  # whatever defaults a kernel's file has set
        w = {t.name: torch.tensor(t.matrix(), dtype=torch.float64, requires_grad=True) for t in case.weights}
        moments: dict[str, list[Array]] = {name: [0.0, 0.0] for name in w}
        batch = torch.tensor(tokens)
        loss = _backward(case, w, batch)
        for step in range(1, updates + 1):
            for name, weight in w.items():
                _adam(weight, moments[name], step)
            loss = _backward(case, w, batch)
    return loss.numpy(), {name: weight.grad.numpy() for name, weight in w.items()}
