"""Seeded inputs, made one matrix at a time so that an oracle or a shard can make only the part it needs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from kernelmark.workloads.draws import Draw
from kernelmark.workloads.precision import CHUNK, ITEM_SIZE, rounded

Fill = Callable[[np.random.Generator, tuple[int, ...]], NDArray[Any]]
Adjust = Callable[..., NDArray[Any]]  # takes a filled matrix, which it may change, and then its index

_MOST_DRAWN_ONE_BY_ONE = 2**22


def normal(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
    count = prod(shape)
    if count <= _MOST_DRAWN_ONE_BY_ONE:
        return rng.standard_normal(shape, dtype=np.float32)
    # To pick each value at random from a table of normal ones is several times quicker than to draw it.
    table, values = rng.standard_normal(2**16, dtype=np.float32), np.empty(count, np.float32)
    table -= table.mean()  # or every long sum would share this error
    for start in range(0, count, CHUNK):
        part = values[start : start + CHUNK]
        picks = rng.bit_generator.random_raw(CHUNK // 4).view(np.uint16)
        table.take(picks[: len(part)], out=part, mode="wrap")
    return values.reshape(shape)


def zeros(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.zeros(shape, np.float32)


@dataclass(frozen=True)
class Tensor:
    """One input. Its values are already rounded to `dtype`; floats are held as float32."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    seed: tuple[int, int]  # the case's, and the draw's number
    fill: Fill = normal  # makes the last two axes
    adjustments: tuple[Adjust, ...] = ()  # for values that depend on the batch row or the head
    draw: Draw = 0

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * ITEM_SIZE[self.dtype]

    @cached_property
    def values(self) -> NDArray[Any]:
        """The whole tensor, read-only."""
        values = np.asarray(self.shard(()))
        values.flags.writeable = False
        return values

    def release(self) -> None:
        """Free the values, which are made again if they are needed."""
        vars(self).pop("values", None)

    def matrix(self, *index: int) -> NDArray[Any]:
        """The matrix of one batch row and head."""
        if "values" in vars(self):
            return self.values[index]
        rng = np.random.default_rng([*self.seed, crc32(self.name.encode()), *index])
        values = self.fill(rng, self.shape[-2:])
        for adjust in self.adjustments:
            values = adjust(values, *index)
        return rounded(values, self.dtype)

    def shard(self, slices: tuple[slice, ...]) -> NDArray[Any]:
        """`values[slices]`, without making the other batch rows and heads."""
        lead = max(0, len(self.shape) - 2)
        slices += (slice(None),) * (len(self.shape) - len(slices))
        ranges = [range(size)[part] for size, part in zip(self.shape, slices, strict=True)]
        if not lead:
            return self.matrix()[slices]
        out = np.empty([len(r) for r in ranges], rounded(np.zeros(1), self.dtype).dtype)

        def make(at: tuple[int, ...]) -> None:
            out[at] = self.matrix(*(r[i] for r, i in zip(ranges, at, strict=False)))[slices[lead:]]

        places = np.ndindex(out.shape[:lead])
        if out.size < 2**22:
            list(map(make, places))
        else:
            with ThreadPoolExecutor(8) as pool:  # NumPy's generators release the GIL
                list(pool.map(make, places))
        return out


def whole(name: str, values: NDArray[Any], dtype: str, draw: Draw = 0) -> Tensor:
    """A tensor of values that are already made."""
    held = rounded(np.asarray(values), dtype)
    held = np.array(held, order="C", copy=np.may_share_memory(held, values) or None)
    held.flags.writeable = False
    tensor = Tensor(name, held.shape, dtype, (0, 0), zeros, (lambda _, *index: held[index],), draw)
    vars(tensor)["values"] = held
    return tensor
