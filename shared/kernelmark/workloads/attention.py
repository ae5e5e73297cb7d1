"""`attention`: q, k, v → softmax(scale · q kᵀ under the mask) v.

Query i stands at position p = length − q_len + i, so decoding is `q_len`=1. A row with no visible key gives zeros.
A call returns the output, then the log-sum-exp if `lse`, and then the gradients of q, k and v if `backward`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod, sqrt
from typing import Any, Literal

import numpy as np

from kernelmark.backend import Array, Backend, Binder
from kernelmark.errors import Unsupported
from kernelmark.registry import Plan
from kernelmark.workloads import attention_draws, attention_gradients, attention_oracle, masks, rotary
from kernelmark.workloads.attention_draws import EQUAL_VALUES, EQUAL_WEIGHTS, TOWERING_LOGITS, Towers
from kernelmark.workloads.attention_gradients import FEW_COTANGENTS, ORTHOGONAL
from kernelmark.workloads.attention_suites import SUITES
from kernelmark.workloads.case import Case, empty_like
from kernelmark.workloads.draws import Draw, ExposingDraw
from kernelmark.workloads.parameters import Derived, parameter, same_as
from kernelmark.workloads.precision import Floats, error_limit
from kernelmark.workloads.reference import Reference
from kernelmark.workloads.tensor import Adjust, Fill, Tensor, normal, zeros

_WINDOW, _SPARSE = ("mask", "window"), ("mask", "block-sparse")
_NEGATIVE_LOGIT = 20.0
_HUGE_LOGIT = 2.0**17  # beyond float16, and beyond the finite numbers that stand in for -inf there
_MANY_KEYS = 256  # with fewer, equal values show nothing that random ones don't
_LOOSEST_LIMIT = 0.06  # past this an answer is wrong, whatever rounding caused it
_LOOSEST_GRADIENT_LIMIT = 0.125  # under huge logits; past this a check would prove little


def _ending_in(last: float, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    values = normal(rng, shape)
    values[:, -1] = last
    return values


def _rotary_table(wave: np.ufunc, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    positions, pairs = shape
    return wave(rotary.angles(np.arange(positions), pairs))


@dataclass(frozen=True, kw_only=True)
class Attention(Case):
    """q, k, v[, cos, sin] → softmax(scale · q kᵀ under the mask) v"""

    workload = "attention"
    suites = SUITES

    batch: int = parameter(1, "sequences")
    heads: int = parameter(4, "of q", always=True)
    kv_heads: int = parameter(same_as("heads"), "of k and v; each serves a run of query heads")
    q_len: int = parameter(256, "queries", always=True)
    kv_len: int = parameter(256, "keys, the newest q_len included", always=True)
    head_dim: int = parameter(64, "the width of q and k", always=True)
    value_dim: int = parameter(same_as("head_dim"), "the width of v")
    scale: float = parameter(Derived("1/√head_dim", lambda case: case.head_dim**-0.5), "of the logits")
    mask: Literal["full", "causal", "window", "block-sparse"] = parameter("full", "which keys a query sees")
    window: int = parameter(1024, "keys up to and including the query's own", when=_WINDOW)
    lookahead: int = parameter(0, "keys after the query's own", least=0, when=_WINDOW)
    block_size: int = parameter(64, "keys in a block", when=_SPARSE)
    local_blocks: int = parameter(16, "latest blocks that are all visible", when=_SPARSE)
    vert_stride: int = parameter(8, "one earlier block in this many is visible", when=_SPARSE)
    layouts: int = parameter(8, "patterns that the heads take in turn", when=_SPARSE)
    kv_lens: tuple[int, ...] | None = parameter(None, "each sequence's own kv_len, as in 3:2")
    rotary: Literal["none", "half", "interleaved"] = parameter("none", "rotates q and the newest q_len keys")
    capacity: int = parameter(same_as("kv_len"), "the length of a KV cache, for kernels that keep one")
    logits: Literal["normal", "negative", "huge"] = parameter(
        "normal", "negative ones expose weight on padded keys; huge ones, of both signs, expose a finite -inf"
    )
    padding: Literal["noise", "nan"] = parameter("noise", "what k and v hold beyond kv_lens", added=True)
    layout: Literal["contiguous", "transposed", "packed"] = parameter(
        "contiguous", "(B, H, L, D), views of (B, L, H, D), or views of one QKV tensor"
    )
    lse: bool = parameter(False, "also returns each row's log-sum-exp, in float32", added=True)
    backward: bool = parameter(False, "also checks the gradients of q, k and v, and times both passes", added=True)

    def impossible(self) -> str | None:
        shortest = min(self.kv_lens or [self.kv_len])
        rules = {
            f"heads={self.heads} must be a multiple of kv_heads={self.kv_heads}": self.heads % self.kv_heads,
            f"kv_lens needs one length for each of batch={self.batch}": (
                self.kv_lens and len(self.kv_lens) != self.batch
            ),
            f"kv_lens can't exceed kv_len={self.kv_len}": self.kv_lens and max(self.kv_lens) > self.kv_len,
            f"capacity={self.capacity} can't hold kv_len={self.kv_len}": self.capacity < self.kv_len,
            f"scale={self.scale} must be above 0": self.scale <= 0,
            f"rotary needs an even head_dim, not {self.head_dim}": self.rotary != "none" and self.head_dim % 2,
            f"rotary needs at least q_len={self.q_len} keys": self.rotary != "none" and shortest < self.q_len,
            "padding=nan needs kv_lens": self.padding == "nan" and not self.kv_lens,
            f"logits=huge can't be reached with scale={self.scale}": (
                self.extreme and self.scale > 0 and not Towers.fit(self, _HUGE_LOGIT)
            ),
        }
        return next((rule for rule, broken in rules.items() if broken), None)

    @property
    def lengths(self) -> tuple[int, ...]:
        """The number of keys in each batch row."""
        return self.kv_lens or (self.kv_len,) * self.batch

    @property
    def group(self) -> int:
        """Query heads for each key head."""
        return self.heads // self.kv_heads

    def visible(self, head: Array, query: Array, key: Array, length: Array) -> Array:
        """Whether a query sees a key. The arguments are integers of any framework, and broadcast."""
        return masks.visible(self, head, length - self.q_len + query, key) & (key < length)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.batch, self.heads, self.q_len, self.value_dim)

    @property
    def extreme(self) -> bool:
        return self.logits == "huge"

    @property
    def needed_features(self) -> Sequence[str]:
        return [*super().needed_features, "lse"] if self.lse else super().needed_features

    def binder(self, plan: Plan, backend: Backend) -> Binder:
        if not self.backward or plan.both_passes:
            return plan.with_inputs
        if plan.arrange:
            raise Unsupported("the cotangent has the workload's layout, and this kernel's output has its own")
        return backend.with_gradients(plan.with_inputs, inputs=(0, 1, 2), outputs=(0,))

    def exposing_draws(self) -> Sequence[ExposingDraw]:
        draws = [EQUAL_WEIGHTS]
        if self.backward and not attention_oracle.takes_every_row(self):
            draws += [FEW_COTANGENTS, ORTHOGONAL]
        if self.extreme:
            return draws
        if Towers.fit(self, Towers.usual_height(self)):
            draws.append(TOWERING_LOGITS)
        if self.kv_len >= _MANY_KEYS:
            draws.append(EQUAL_VALUES)
        return draws

    def _towers(self, draw: Draw) -> Towers | None:
        if draw == TOWERING_LOGITS:
            return Towers(self, self.seed_of(draw), Towers.usual_height(self))
        if self.extreme and not isinstance(draw, ExposingDraw):
            return Towers(self, self.seed_of(draw), _HUGE_LOGIT)
        return None

    def _nan_beyond_length(self, matrix: Floats, b: int, kv_head: int) -> Floats:
        matrix[self.lengths[b] :] = np.nan
        return matrix

    def _cotangent(self, draw: Draw) -> Tensor:
        """An exposing draw's is zero in the rows that the oracle leaves out. The one that is timed is dense."""
        adjustments: list[Adjust] = []
        if towers := self._towers(draw):
            adjustments.append(towers.known_rows)
        if isinstance(draw, ExposingDraw) and draw != ORTHOGONAL and not attention_oracle.takes_every_row(self):
            rows, queries = attention_oracle.sampled_rows(self, self.seed_of(draw)), np.arange(self.q_len)
            adjustments.append(lambda matrix, b, head: matrix * np.isin(queries, rows[b, head])[:, None])
        return self.tensor("cotangent", self.output_shape, draw, normal, *adjustments)

    def inputs(self, draw: Draw) -> tuple[Tensor, ...]:
        fills: dict[str, Fill] = {"q": normal, "k": normal, "v": normal}
        adjustments: dict[str, list[Adjust]] = {"q": [], "k": [], "v": []}
        if draw == EQUAL_WEIGHTS:
            fills |= {"q": zeros, "v": attention_draws.telescoping}
        elif draw == EQUAL_VALUES:
            fills["v"] = attention_draws.equal_values
        elif draw == ORTHOGONAL:
            fills["v"] = attention_gradients.signed_copies
            for parity, name in enumerate("qk"):
                adjustments[name].append(partial(attention_gradients.keep_alternate_pairs, self, parity))
        elif towers := self._towers(draw):
            fills |= {"q": zeros, "k": zeros}
            adjustments |= {"q": [towers.queries], "k": [towers.keys]}
        elif self.logits == "negative":  # the last coordinate is the one that rotary turns least
            offset = sqrt(_NEGATIVE_LOGIT / self.scale)
            fills |= {"q": partial(_ending_in, offset), "k": partial(_ending_in, -offset)}
        if self.padding == "nan":
            for name in "kv":
                adjustments[name].append(self._nan_beyond_length)
        shapes = {
            "q": (self.batch, self.heads, self.q_len, self.head_dim),
            "k": (self.batch, self.kv_heads, self.kv_len, self.head_dim),
            "v": (self.batch, self.kv_heads, self.kv_len, self.value_dim),
        }
        table = (self.capacity, self.head_dim // 2)
        return (
            *(self.tensor(name, shape, draw, fills[name], *adjustments[name]) for name, shape in shapes.items()),
            *(
                self.tensor(wave.__name__, table, draw, partial(_rotary_table, wave))
                for wave in (np.cos, np.sin)
                if self.rotary != "none"
            ),
            *([self._cotangent(draw)] if self.backward else []),
        )

    def lay_out(self, arrays: Sequence[Array], xp: Any) -> tuple[Array, ...]:
        views = []
        widths = [array.shape[1] * array.shape[3] for array in arrays[:3]]
        if self.layout == "packed":
            packed = empty_like(arrays[0], (self.batch, max(self.q_len, self.kv_len), sum(widths)), xp)
        for i, array in enumerate(arrays[:3]):
            batch, heads, length, width = array.shape
            if self.layout == "packed":
                stored = packed[:, -length:, sum(widths[:i]) : sum(widths[: i + 1])]
            else:
                stored = empty_like(array, (batch, length, widths[i]), xp)
            views.append(stored.reshape(batch, length, heads, width).swapaxes(1, 2))
        return (*views, *arrays[3:])

    def oracle(self, inputs: Sequence[Tensor]) -> list[Reference]:
        if not self.backward:
            return [*self._forward_references(inputs), *self._cache_references(inputs)]
        gradients = attention_gradients.references(self, inputs, partial(self._gradient_limit, inputs[0].draw))
        return [*self._forward_references(inputs[:-1]), *gradients]

    def _gradient_limit(self, draw: Draw, forward_limit: float) -> float:
        """The backward pass rounds as often again as the forward pass, and sums over a key's queries."""
        limits = [min(2 * forward_limit, _LOOSEST_LIMIT), error_limit("float32", 1, terms=self.group * self.q_len)]
        if towers := self._towers(draw):
            # The backward pass computes each logit again. Its terms have one sign, so their roundings add up.
            recomputed = Towers.least_limit(towers.height) * max(1, self.head_dim / 16)
            if self.extreme and recomputed > _LOOSEST_GRADIENT_LIMIT:
                raise Unsupported(f"float32 can't recompute huge logits over head_dim={self.head_dim} well enough")
            limits.append(recomputed)
        if draw == EQUAL_VALUES:
            limits.append(attention_draws.equal_values_limit(self))
        return max(limits)

    def _forward_references(self, inputs: Sequence[Tensor]) -> list[Reference]:
        draw = inputs[0].draw
        towers = self._towers(draw)
        if draw == EQUAL_WEIGHTS:
            output = attention_draws.equal_weights_references(self, inputs)
        elif draw == EQUAL_VALUES:
            output = attention_draws.equal_values_references(self, inputs)
        elif towers:
            output = towers.references(inputs[2])
        else:
            output = [attention_oracle.sampled_reference(self, inputs)]
        return [*output, attention_oracle.lse_reference(self, inputs)] if self.lse else output

    def _cache_references(self, inputs: Sequence[Tensor]) -> list[Reference]:
        towers = self._towers(inputs[0].draw)
        # Rotary mixes a towering key's one large coordinate, and that coordinate's rounding, into a small one.
        cache_limit = _LOOSEST_LIMIT if towers and self.rotary != "none" else None
        return attention_oracle.cache_references(self, inputs, cache_limit)

    def limit(self, precision: str) -> float:
        # A weight's relative error is its logit's absolute error, which grows with the logit.
        size = self.scale * sqrt(self.head_dim) + (_NEGATIVE_LOGIT / 3 if self.logits == "negative" else 0)
        return min(error_limit(precision, roundings=3 * max(1, size), terms=self.kv_len), _LOOSEST_LIMIT)

    def flops(self) -> int:
        """Visible pairs only. The backward pass has two products for each forward one; recomputing isn't counted."""
        passes = 3 if self.backward else 1
        return passes * 2 * masks.visible_pairs(self) * (self.head_dim + self.value_dim)

    def bytes(self) -> int:
        """Each key that is needed counts once for all the heads that share it."""
        queries = prod(self.output_shape[:3])
        rows = queries + masks.needed_keys(self)
        if self.backward:  # the cotangent is read, and all of each gradient is written
            rows += queries + self.batch * self.kv_heads * self.kv_len
        return rows * (self.head_dim + self.value_dim) * self.item_size + (4 * queries if self.lse else 0)

    def footprint(self) -> int:
        """The gradients are as large as the inputs."""
        return super().footprint() * (2 if self.backward else 1)
