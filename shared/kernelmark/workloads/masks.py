"""Attention's masks: the rule itself, and how much it leaves visible, counted without building the mask."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from kernelmark.backend import Array

if TYPE_CHECKING:
    from kernelmark.workloads.attention import Attention


def stripe_offset(case: Attention, head: Array) -> Array:
    """Under `block-sparse`, a head sees each earlier block J whose J + offset divides by `vert_stride`."""
    return head % case.layouts * max(1, case.vert_stride // case.layouts) + 1


def visible(case: Attention, head: Array, position: Array, key: Array) -> Array:
    """The rule, in operators alone, so that NumPy, torch and JAX can all evaluate it."""
    if case.mask == "full":
        return key >= 0
    if case.mask == "window":
        return (position - key < case.window) & (key - position <= case.lookahead)
    if case.mask == "causal":
        return key <= position
    block = key // case.block_size
    local = position // case.block_size - block < case.local_blocks
    return (key <= position) & (local | ((block + stripe_offset(case, head)) % case.vert_stride == 0))


def dense_span(case: Attention, position: Array, length: int) -> tuple[Array, Array]:
    """The unbroken range of keys that each position sees. Only `block-sparse` sees any before it."""
    start, stop = 0 * position, position + 1
    if case.mask == "full":
        stop = start + length
    elif case.mask == "window":
        start, stop = stop - case.window, stop + case.lookahead
    elif case.mask == "block-sparse":
        start = (position // case.block_size - case.local_blocks + 1) * case.block_size
    return np.clip(start, 0, length), np.clip(stop, 0, length)


def _striped_keys(case: Attention, phase: int, before: Array) -> Array:
    """Keys before a block's edge, in blocks whose number is `phase` modulo the stride."""
    return (before // case.block_size + case.vert_stride - 1 - phase) // case.vert_stride * case.block_size


def _phases(case: Attention, heads: range) -> Counter[int]:
    sparse = case.mask == "block-sparse"
    return Counter(-stripe_offset(case, head) % case.vert_stride for head in heads if sparse)


def visible_pairs(case: Attention) -> int:
    pairs = 0
    phases = _phases(case, range(case.heads))
    for length, rows in Counter(case.lengths).items():
        start, stop = dense_span(case, np.arange(length - case.q_len, length), length)
        striped = sum(heads * int(_striped_keys(case, phase, start).sum()) for phase, heads in phases.items())
        pairs += rows * (case.heads * int((stop - start).sum()) + striped)
    return pairs


def needed_keys(case: Attention) -> int:
    """Keys that some query sees, over all batch rows and key heads."""
    keys = 0
    for length, rows in Counter(case.lengths).items():
        start, _ = dense_span(case, np.int64(length - case.q_len), length)
        for first in range(0, case.heads, case.group):
            phases = _phases(case, range(first, first + case.group))
            keys += rows * int(length - start + sum(_striped_keys(case, phase, start) for phase in phases))
    return keys
