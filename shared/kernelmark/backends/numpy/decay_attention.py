"""Decay attention in linear time: the formula within a chunk, and a decayed Σ q_jᵀ v_j for all that came before."""

import numpy as np

from kernelmark.algorithms.plain import Function
from kernelmark.backend import Array
from kernelmark.workloads import DecayAttention


def recurrence_pays(case: DecayAttention) -> bool:
    return case.time * (case.latent + case.embd) > 4 * case.latent * case.embd


def decay_attention(case: DecayAttention, chunk: int) -> Function:
    chunk = min(chunk, case.time)
    steps = np.arange(chunk + 1, dtype=np.float32)
    lag = np.maximum(np.subtract.outer(np.arange(chunk), np.arange(chunk)), 0)

    def run(q: Array, v: Array, decay: Array) -> Array:
        powers = decay[:, None] ** steps
        powers[powers < 1e-12 * decay[:, None]] = 0  # far below rounding, and subnormal numbers are slow
        weights = np.where(steps > 0, powers, 0).take(lag, 1)
        out, state = np.empty(case.output_shape, np.float32), None
        for start in range(0, case.time, chunk):
            part = np.s_[:, :, start : start + chunk]
            n = q[part].shape[2]
            scores = q[part] @ q[part].mT
            scores *= weights[:, :n, :n]
            np.matmul(scores, v[part], out=out[part])
            if state is not None:
                out[part] += powers[:, :n, None] * (q[part] @ state)
            if start + chunk < case.time:
                latest = q[part].mT @ (powers[:, :0:-1, None] * v[part])
                state = latest if state is None else latest + powers[:, -1, None, None] * state
        return out

    return run
