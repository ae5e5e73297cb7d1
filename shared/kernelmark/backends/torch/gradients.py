"""The backward pass of any torch function. It leaves every tensor's `.grad` as it was."""

from collections.abc import Collection, Sequence
from typing import Any

import torch

from kernelmark.backend import Array, Binder, Call


class _StandIn(torch.autograd.Function):
    """Autograd lets nothing write to a leaf. This makes a tensor pass its gradient to one, at the cost of no copy."""

    @staticmethod
    def forward(context: Any, tensor: Array, leaf: Array) -> Array:
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[None, Array]:
        return None, gradient


def with_gradients(
    bind: Binder, inputs: Sequence[int], outputs: Sequence[int], weights: Sequence[Array], written: Collection[int]
) -> Binder:
    def bind_both(*arrays: Array) -> Call:
        given, cotangents = arrays[: -len(outputs)], arrays[-len(outputs) :]
        arguments = [x.detach().requires_grad_() if place in inputs else x for place, x in enumerate(given)]
        sources = [*(arguments[place] for place in inputs), *weights]
        replaced = {place: arguments[place] for place in inputs if place in written}
        for place in replaced:
            arguments[place] = given[place].detach()
        with torch.enable_grad():
            forward = bind(*arguments)
        autocasting = any(torch.is_autocast_enabled(kind) for kind in ("cpu", "cuda", "mps"))

        def both_passes() -> tuple[Array, ...]:
            if autocasting:  # it keeps its cast of each input and weight, which a new step must make again
                torch.clear_autocast_cache()
            with torch.enable_grad():
                for place, leaf in replaced.items():
                    _StandIn.apply(arguments[place].detach_(), leaf)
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
