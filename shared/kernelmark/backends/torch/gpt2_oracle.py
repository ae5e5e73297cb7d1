"""GPT-2's loss and gradients in float64 on the CPU, written out so as to share no code with `transformers`."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch.nn import functional

from kernelmark.backend import Array
from kernelmark.workloads.precision import Floats
from kernelmark.workloads.tensor import Tensor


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


def loss_and_gradients(
    weights: Sequence[Tensor], tokens: NDArray[Any], layers: int, heads: int
) -> tuple[Floats, dict[str, Floats]]:
    """One sequence at a time, so that the batch costs no memory."""
    with torch.enable_grad(), torch.device("cpu"):  # whatever defaults a kernel's file has set
        w = {t.name: torch.tensor(t.matrix(), dtype=torch.float64, requires_grad=True) for t in weights}
        total = torch.zeros((), dtype=torch.float64)
        for row in torch.tensor(tokens):
            share = _loss(w, row, layers, heads) / len(tokens)
            share.backward()
            total += share.detach()
    return total.numpy(), {name: weight.grad.numpy() for name, weight in w.items()}
