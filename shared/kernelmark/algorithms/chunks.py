"""Decay attention in linear time: the formula within a chunk, and a decayed state Σ q_jᵀ v_j for all that came before.

A run of chunks is done at once, in batched products, and only one state passes from each run to the next. So there are
few operations to launch or compile, and nothing here writes to an array.
"""

from collections.abc import Iterator
from math import isqrt
from typing import NamedTuple

import numpy as np

from kernelmark.algorithms.plain import Framework, Function
from kernelmark.backend import Array
from kernelmark.workloads import DecayAttention

_SHORTEST_RUN = 8  # chunks
_NEGLIGIBLE = 1e-12  # of the nearest step's weight: far below rounding, and subnormal numbers are slow


class Run(NamedTuple):
    start: int
    chunks: int
    chunk: int  # steps in each


class Weights(NamedTuple):
    """Powers of each head's decay, for runs of up to `chunks` chunks. The comments give the axes after the head's."""

    within: Array  # (1, chunk, chunk): from an earlier step of a chunk to a later one
    from_start: Array  # (1, chunk, 1): from a chunk's start to each step
    to_end: Array  # (1, chunk, 1): from each step to the next chunk's start
    between: Array  # (chunks + 1, chunks + 1): from the state before a run, and each chunk's own, to each later state


def _exponents(chunks: int, chunk: int) -> Weights:
    """A negative exponent stands for no weight at all."""
    step, boundary = np.arange(chunk)[None, :, None], np.arange(chunks + 1)[:, None]
    lag = step - step.mT
    return Weights(np.where(lag > 0, lag, -1), step, chunk - step, chunk * (boundary - boundary.T))


def _runs(time: int, chunk: int, chunks: int) -> Iterator[Run]:
    whole_chunks, left_over = divmod(time, chunk)
    for done in range(0, whole_chunks, chunks):
        yield Run(done * chunk, min(chunks, whole_chunks - done), chunk)
    if left_over:
        yield Run(time - left_over, 1, left_over)


def _longest_run(time: int, chunk: int) -> int:
    """In chunks. The work of passing states within a run grows as its square."""
    return min(max(_SHORTEST_RUN, isqrt(time // chunk)), time // chunk)


def scratch_bytes(case: DecayAttention, chunk: int) -> int:
    """The widened inputs, two copies of the output, and a few of one run's scores and states."""
    run = _longest_run(case.time, chunk) * (chunk**2 + case.latent * case.embd)
    return 4 * case.batch * case.heads * (case.time * (case.latent + 3 * case.embd) + 4 * run)


def decay_attention(case: DecayAttention, framework: Framework, chunk: int) -> Function:
    """For float32 inputs, and at least one whole chunk."""
    xp, longest = framework.xp, _longest_run(case.time, chunk)
    runs = list(_runs(case.time, chunk, longest))
    tables = [
        (
            framework.constant(np.maximum(exponent, 0).astype(np.float32)),
            framework.constant(np.where(exponent < 0, np.inf, _NEGLIGIBLE).astype(np.float32)),
            (case.heads, *[1] * exponent.ndim),
        )
        for exponent in _exponents(longest, chunk)
    ]
    lead = (case.batch, case.heads)

    def powers(decay: Array, exponent: Array, floor: Array) -> Array:
        power = decay**exponent
        return power * framework.cast(power > decay * floor, power.dtype)

    def attend(run: Run, q: Array, v: Array, state: Array | None, weights: Weights) -> tuple[Array, Array]:
        """A run's output, and the state after it. Each state is flattened to a row."""
        start, chunks, steps = run
        q, v = (x[:, :, start : start + chunks * steps].reshape(*x.shape[:2], chunks, steps, -1) for x in (q, v))

        if steps < chunk:  # the steps left over at the end, which pass nothing on
            assert state is not None
            before = state
        else:
            own = (q.mT @ (v * weights.to_end)).reshape(*lead, chunks, -1)
            between = weights.between[:, : chunks + 1, : chunks + 1]
            states = between[..., 1:] @ own if state is None else between @ xp.concatenate([state, own], 2)
            before, state = states[:, :, :chunks], states[:, :, chunks:]

        nearby = ((q @ q.mT) * weights.within[..., :steps, :steps]) @ v
        earlier = (q @ before.reshape(*lead, chunks, case.latent, case.embd)) * weights.from_start[..., :steps, :]
        return (nearby + earlier).reshape(*lead, chunks * steps, case.embd), state

    def function(q: Array, v: Array, decay: Array) -> Array:
        weights = Weights(*(powers(decay.reshape(shape), exponent, floor) for exponent, floor, shape in tables))
        outputs, state = [], None
        for run in runs:
            output, state = attend(run, q, v, state, weights)
            outputs.append(output)
        return outputs[0] if len(outputs) == 1 else xp.concatenate(outputs, 2)

    return function
