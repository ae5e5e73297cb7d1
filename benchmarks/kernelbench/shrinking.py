"""Make a KernelBench problem small enough to check hundreds of times on a CPU, by changing only its sizes."""

import ast
from collections.abc import Collection
from itertools import combinations
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from kernelmark.operations import kernelbench_files
from kernelmark.operations.nesting import leaves

Sizes = dict[str, Any]

_MOST_WORK = 2**16  # values in the inputs, weights and outputs, with a thousand FLOPs counted as one
_SMALLEST = 8  # a size this small may be a stride or a count of groups


def _work(tree: ast.Module, sizes: Sizes) -> float | None:
    """None where the problem doesn't run at these sizes."""
    names: dict[str, Any] = {}
    chosen = {name: tuple(value) if isinstance(value, list) else value for name, value in sizes.items()}
    try:
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            exec(compile(kernelbench_files.with_sizes(tree, chosen), "problem", "exec"), names)
            model, inputs = names["Model"](*names["get_init_inputs"]()), names["get_inputs"]()
            arrays = leaves([inputs, list(model.parameters()), model(*inputs)])
    except Exception:
        return None
    counts = [array.numel() for array in arrays if isinstance(array, torch.Tensor)]
    return sum(counts) + counter.get_total_flops() / 1000 if all(counts) else None


def _halved(sizes: Sizes, chosen: Collection[int]) -> Sizes:
    """Sizes that are equal often have to stay so."""

    def half(value: int) -> int:
        return value // 2 if value in chosen else value

    return {name: list(map(half, value)) if isinstance(value, list) else half(value) for name, value in sizes.items()}


def shrunk_sizes(path: Path) -> Sizes:
    """Halve the largest size that can be halved, until the problem is small."""
    tree = ast.parse(path.read_text())
    sizes: Sizes = kernelbench_files.sizes(tree)
    # Or halving would leave one value in each group, which any normalisation turns into a constant.
    few_groups = sizes | {name: 2 for name, size in sizes.items() if "groups" in name and size > 2}
    if _work(tree, few_groups):
        sizes = few_groups
    work = _work(tree, sizes)
    while work and work > _MOST_WORK:
        large = sorted({size for size in leaves(sizes) if size > _SMALLEST}, reverse=True)
        # One size may have to stay a multiple of another, and then they are halved together.
        for chosen in [*combinations(large, 1), *combinations(large, 2)]:
            if smaller := _work(tree, _halved(sizes, chosen)):
                sizes, work = _halved(sizes, chosen), smaller
                break
        else:
            break
    return sizes
