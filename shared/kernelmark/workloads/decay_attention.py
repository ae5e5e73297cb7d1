"""`decay-attention`: out_i = Σ_{j<i} (q_i · q_j) · decay_h^(i−j) · v_j, with no softmax and no scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod, sqrt
from typing import ClassVar

import numpy as np

from kernelmark.errors import Unsupported
from kernelmark.workloads.case import Case, Params
from kernelmark.workloads.draws import Draw, ExposingDraw
from kernelmark.workloads.heavy_edges import HEAVY_EDGES, heaviness, heavy_edges
from kernelmark.workloads.parameters import parameter, same_as
from kernelmark.workloads.precision import SMALLEST_NORMAL, Floats, error_limit
from kernelmark.workloads.reference import Matrices, Reference
from kernelmark.workloads.tensor import Tensor, normal

_CHUNK = 256


def exactly(q: Floats, v: Floats, decay: float) -> Floats:
    """One head, in linear time: the formula within a chunk, and a decayed Σ q_jᵀ v_j for all before it."""
    out = np.empty(v.shape)
    state = np.zeros((q.shape[1], v.shape[1])) if len(q) > _CHUNK else None
    for start in range(0, len(q), _CHUNK):
        rows = slice(start, start + _CHUNK)
        chunk = q[rows].astype(np.float64)
        i = np.arange(len(chunk))[:, None]
        out[rows] = np.tril(chunk @ chunk.T * decay ** np.abs(i - i.T), -1) @ v[rows]
        if state is not None:
            out[rows] += decay**i * (chunk @ state)
            state = decay ** len(chunk) * state + chunk.T @ (decay ** (len(chunk) - i) * v[rows])
    return out


@dataclass(frozen=True, kw_only=True)
class DecayAttention(Case):
    """q, v, decay → Σ_{j<i} (q_i · q_j) · decay^(i−j) · v_j"""

    workload = "decay-attention"
    suites: ClassVar[dict[str, list[Params]]] = {
        "quick": [{"time": 64, "latent": 4096, "embd": 256}, {"time": 1024, "latent": 64, "embd": 64}],
        "conformance": [
            {"time": 1, "latent": 8, "embd": 4},
            {"time": 2, "latent": 1, "embd": 1},
            {"time": 65, "latent": 1001, "embd": 3},
            {"time": 1500, "latent": 16, "embd": 8, "decay": 0.999},
            {"time": 33, "latent": 70, "embd": 20, "batch": 2, "heads": 3},
            {"time": 33, "latent": 70, "embd": 20, "batch": 2, "heads": 3, "value_heads": 1},
            *({"time": 130, "latent": 32, "embd": 16, "decay": decay} for decay in (0.01, 0.5, 1.0)),
            *({"time": 70, "latent": 96, "embd": 32, "dtype": dtype} for dtype in ("float16", "bfloat16")),
        ],
        "decay": [
            {"time": time, "latent": latent, "embd": 256} for time, latent in ((64, 32768), (128, 32768), (64, 65536))
        ],
    }

    batch: int = parameter(1, "sequences")
    heads: int = parameter(1, "of q")
    value_heads: int = parameter(same_as("heads"), "of v: 1, or as many as q has")
    time: int = parameter(64, "the sequence's length", always=True)
    latent: int = parameter(1024, "the width of q", always=True)
    embd: int = parameter(256, "the width of v", always=True)
    decay: float = parameter(0.97, "of the first head; the others lie between this and its square")

    def impossible(self) -> str | None:
        if self.value_heads not in (1, self.heads):
            return f"value_heads={self.value_heads} must be 1 or heads={self.heads}"
        return None if 0 < self.decay <= 1 else f"decay={self.decay} must be above 0 and at most 1"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.batch, self.heads, self.time, self.embd)

    def exposing_draws(self) -> Sequence[ExposingDraw]:
        return [HEAVY_EDGES]

    def _decays(self, draw: Draw) -> Floats:
        """They differ by head, and between draw 0 and the others, so that a kernel has to read them."""
        return self.decay ** (1 + (np.arange(self.heads) + (0 if draw == 0 else 0.5)) / self.heads)

    def inputs(self, draw: Draw) -> tuple[Tensor, ...]:
        fill = heavy_edges if draw == HEAVY_EDGES else normal
        return (
            self.tensor("q", (self.batch, self.heads, self.time, self.latent), draw, fill),
            self.tensor("v", (self.batch, self.value_heads, self.time, self.embd), draw),
            self.tensor("decay", (self.heads,), draw, lambda rng, shape: self._decays(draw), dtype="float32"),
        )

    def oracle(self, inputs: Sequence[Tensor]) -> list[Reference]:
        q, v, decay = inputs
        decays = decay.values.astype(np.float64)

        def expect(row: int, head: int) -> Floats:
            values = v.matrix(row, head % self.value_heads).astype(np.float64)
            return exactly(q.matrix(row, head), values, decays[head])

        lag = np.arange(1, self.time)
        weight = np.sum(decays.min() ** (2 * lag) * (self.time - lag)) / self.time  # a row's Σ decay², on average
        terms = self.latent * (heaviness(self.latent) if q.draw == HEAVY_EDGES else 1)
        output = Matrices(shape=self.output_shape, axes=("sequence", "head", "step", "column"), seed=q.seed)
        return output.references(expect, typical_norm=sqrt(weight * terms * self.embd))

    def limit(self, precision: str) -> float:
        smallest = self._decays(1).min()  # a row is about this large, since its nearest term has this weight
        for dtype in (self.dtype, precision):
            if smallest < SMALLEST_NORMAL[dtype]:
                raise Unsupported(f"with decay={self.decay} the answer underflows {dtype}: a check proves nothing")
        return error_limit(precision, roundings=3, terms=self.latent + self.time)

    def token_count(self) -> int:
        return self.batch * self.time

    def flops(self) -> int:
        return self.batch * self.heads * self.time * (self.time - 1) * (self.latent + self.embd)

    def fewest_flops(self) -> int:
        """A recurrence updates and reads a latent × embd state at each step, however long the sequence."""
        return min(self.flops(), 4 * self.batch * self.heads * self.time * self.latent * self.embd)

    def bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.inputs(0)) + prod(self.output_shape) * self.item_size
