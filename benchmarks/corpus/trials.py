"""Calling a corpus kernel without Kernelmark's worker, and a plain formula to hold its answer against."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import kernelmark
from benchmarks.corpus.entries import Array, Entry, Function
from benchmarks.corpus.sound import A, B, C
from kernelmark.workloads import Attention, Case, DecayAttention, NewtonSchulz


def new_inputs(case: Case, seed: int) -> list[Array]:
    """The ordinary inputs that Kernelmark makes for a seed, in new arrays and in the case's layout."""
    arrays = [np.array(tensor.values, tensor.dtype) for tensor in replace(case, seed=seed).inputs(0)]
    if case.contiguous:
        return arrays
    views = list(case.lay_out(arrays, np))
    for view, array in zip(views, arrays, strict=True):
        view[...] = array
    return views


def prepare(entry: Entry, case: Case) -> tuple[Function, str | None]:
    """Set a kernel up. Returns a function from the inputs to a list of arrays, and any precision that it declares."""
    made = entry.set_up(case)
    plan = made if isinstance(made, kernelmark.Plan) else kernelmark.Plan(made)

    def call(*inputs: Array) -> list[Array]:
        result = plan.call(*inputs) if plan.call else plan.bind(*inputs)()  # type: ignore[misc]
        out, *caches = result if isinstance(result, tuple) else [result]
        return [np.asarray(out), *(cache[:, :, : case.params["kv_len"]] for cache in caches)]

    return call, plan.precision


def expected(case: Case, inputs: Sequence[Array], precision: type) -> list[Array]:
    """The formula's answer, computed in `precision`. Attention's is followed by what its caches should hold."""
    arrays: list[Array] = [np.array(x, precision) for x in inputs]
    with np.errstate(all="ignore"):
        if isinstance(case, Attention):
            return _attention(case, *arrays)
        if isinstance(case, DecayAttention):
            return [_decay_attention(*arrays)]
        if isinstance(case, NewtonSchulz):
            return [_newton_schulz(case, *arrays)]
        return [arrays[0] @ arrays[0].mT]


def _newton_schulz(case: NewtonSchulz, g: Array) -> Array:
    x = g / (np.linalg.norm(g, axis=(-2, -1), keepdims=True) + 1e-7)
    for _ in range(case.steps):
        square = x @ x.mT
        x = A * x + (B * square + C * (square @ square)) @ x
    return x


def _decay_attention(q: Array, v: Array, decay: Array) -> Array:
    time = np.arange(q.shape[2], dtype=q.dtype)
    return np.tril(q @ q.mT * decay[:, None, None] ** np.abs(time[:, None] - time), -1) @ v


def _attention(case: Attention, q: Array, k: Array, v: Array, *tables: Array) -> list[Array]:
    out = np.empty(case.output_shape, q.dtype)
    head, query = np.arange(case.heads)[:, None, None], np.arange(case.q_len)[:, None]
    for row, length in enumerate(case.lengths):
        if tables:
            new = slice(length - case.q_len, length)
            for x in (q[row], k[row, :, new]):
                _rotate_in_place(case, x, *(table[new] for table in tables))
        keys, values = (x[row, :, :length].repeat(case.group, axis=0) for x in (k, v))
        seen = case.visible(head, query, np.arange(length), length)
        logits = np.where(seen, q[row] @ keys.mT * case.scale, -np.inf)
        weights = np.exp(logits - logits.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        out[row] = np.where(seen, weights, 0) @ values
    return [out, k, v]


def _rotate_in_place(case: Attention, x: Array, cos: Array, sin: Array) -> None:
    real, imaginary = np.split(x, 2, axis=-1) if case.rotary == "half" else (x[..., 0::2], x[..., 1::2])
    turned = (real + 1j * imaginary) * (cos + 1j * sin)
    real[...], imaginary[...] = turned.real, turned.imag
