"""The tensors that a function trains, and which of a kernel's stands for each of the reference's."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from kernelmark.backend import Array
from kernelmark.backends.torch.holdings import held_modules
from kernelmark.errors import Unsupported


def parameters(module: Any) -> dict[str, Array]:
    # `torch.compile` wraps a module, and prefixes its weights' names.
    return {name.replace("_orig_mod.", ""): weight for name, weight in module.named_parameters()}


def weights(function: Any, run: Callable[[], Iterable[Any]]) -> dict[str, Array]:
    """A module lists its own. Any other function is run once, to see which weights its result depends on."""
    if isinstance(function, torch.nn.Module):
        return {name: weight for name, weight in parameters(function).items() if weight.requires_grad}
    unnamed = {id(weight): weight for weight in _reached_by(run)}
    found = {}
    for module in held_modules(function) if unnamed else []:
        for name, weight in parameters(module).items():
            if name not in found and id(weight) in unnamed:
                found[name] = unnamed.pop(id(weight))
    for place, weight in enumerate(unnamed.values()):
        found[f"weight {place} (shape {list(weight.shape)})"] = weight
    return found


def _reached_by(run: Callable[[], Iterable[Any]]) -> list[Array]:
    """The leaves of the call's own graph. A tensor that was computed before the call counts as a constant."""
    first = torch.autograd._get_sequence_nr()
    with torch.enable_grad():
        waiting = [result.grad_fn for result in run() if isinstance(result, torch.Tensor)]
    seen, found = set(), []
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):
            found.append(node.variable)
        elif node._sequence_nr() >= first:
            waiting += [earlier for earlier, _ in node.next_functions]
    return found


def _equal(one: Array, other: Array) -> bool:
    return one.shape == other.shape and torch.equal(one, other.to(one))


def _shapes(tensors: Iterable[Array]) -> list[Any]:
    return [tensor.shape for tensor in tensors]


def matching_weights(own: Mapping[str, Array], wanted: Mapping[str, Array]) -> list[Array]:
    """For each wanted weight, the kernel's: the very same tensor, or one of equal values, with its name if any has.

    One that the kernel lacks stays the reference's. Its gradient is then zero, which the check reports.
    """
    spare, matched = dict(own), {}
    rules: list[Callable[[str, str], bool]] = [
        lambda name, other: wanted[name] is own[other],
        lambda name, other: name == other and _equal(wanted[name], own[other]),
        lambda name, other: _equal(wanted[name], own[other]),
        lambda name, other: name == other,  # the values differ, so the output will be wrong
    ]
    for rule in rules:
        for name in [name for name in wanted if name not in matched]:
            if partner := next((other for other in spare if rule(name, other)), None):
                matched[name] = spare.pop(partner)

    missing = {name: weight for name, weight in wanted.items() if name not in matched}
    if _shapes(spare.values()) == _shapes(missing.values()):
        matched |= zip(missing, spare.values(), strict=True)
    elif spare and missing:
        raise Unsupported(
            f"its weights ({', '.join(spare)}) can't be matched with the reference's ({', '.join(missing)}); "
            "to check only the inputs' gradients, freeze the reference's with requires_grad_(False)"
        )
    return [matched.get(name, weight) for name, weight in wanted.items()]
