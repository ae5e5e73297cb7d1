"""The backward pass of any torch function. It leaves every tensor's `.grad` as it was."""

from collections.abc import Sequence
from typing import Any

import torch

from kernelmark.backend import Array, Binder, Call
from kernelmark.errors import Unsupported


def with_gradients(bind: Binder, inputs: Sequence[int], outputs: Sequence[int], weights: Sequence[Array]) -> Binder:
    def bind_both(*arrays: Array) -> Call:
        given, cotangents = arrays[: -len(outputs)], arrays[-len(outputs) :]
        arguments = [x.detach().requires_grad_() if place in inputs else x for place, x in enumerate(given)]
        sources = [*(arguments[place] for place in inputs), *weights]
        with torch.enable_grad():
            forward = bind(*arguments)

        def both_passes() -> tuple[Array, ...]:
            with torch.enable_grad():
                result = forward()
            results = tuple(result) if isinstance(result, tuple | list) else (result,)
            if len(results) <= max(outputs):  # the check names the missing output, and no gradient would be right
                return results
            return (*results, *_gradients(results, dict(zip(outputs, cotangents, strict=True)), sources))

        return both_passes

    return bind_both


def _gradients(results: Sequence[Any], cotangents: dict[int, Array], sources: Sequence[Array]) -> Sequence[Array]:
    """What autograd doesn't reach has a gradient of zero. An output of the wrong shape is left to the check."""
    connected = {
        place: cotangent for place, cotangent in cotangents.items() if _is_connected(results[place], cotangent)
    }
    if not connected:
        return [torch.zeros_like(source) for source in sources]
    roots = [results[place] for place in connected]
    found = torch.autograd.grad(roots, sources, list(connected.values()), allow_unused=True)
    return [torch.zeros_like(source) if one is None else one for source, one in zip(sources, found, strict=True)]


def _is_connected(result: Any, cotangent: Array) -> bool:
    return isinstance(result, torch.Tensor) and result.requires_grad and result.shape == cotangent.shape


def weights(function: Any) -> dict[str, Array]:
    if not isinstance(function, torch.nn.Module):
        return {}
    # `torch.compile` wraps a module, and prefixes its weights' names.
    return {name.replace("_orig_mod.", ""): w for name, w in function.named_parameters() if w.requires_grad}


def matching_weights(kernel: Any, reference: Any) -> list[Array]:
    """By name, or else by order. A kernel with no weights of its own is taken to use the reference's."""
    wanted = weights(reference)
    own = weights(kernel) or wanted
    if wanted.keys() <= own.keys():
        return [own[name] for name in wanted]
    if [weight.shape for weight in own.values()] == [weight.shape for weight in wanted.values()]:
        return list(own.values())
    raise Unsupported(f"its weights ({', '.join(own)}) can't be matched with the reference's ({', '.join(wanted)})")
