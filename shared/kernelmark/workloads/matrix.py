"""What the two matrix workloads share: one input, which may be batched or strided."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from kernelmark.backend import Array
from kernelmark.workloads.case import Case, Params, empty_like
from kernelmark.workloads.parameters import parameter

_SHAPES = [(1, 1), (1, 37), (37, 1), (16, 16), (65, 129), (129, 65), (128, 128), (48, 200), (257, 72)]

CONFORMANCE: list[Params] = [
    *({"rows": rows, "cols": cols} for rows, cols in _SHAPES),
    {"rows": 33, "cols": 70, "batch": 3},
    {"rows": 72, "cols": 40, "layout": "transposed"},
    {"rows": 40, "cols": 72, "batch": 2, "layout": "sliced"},
    *({"rows": 72, "cols": 136, "dtype": dtype} for dtype in ("float16", "bfloat16")),
]
MUON: list[Params] = [
    {"rows": rows, "cols": cols, "batch": batch, "dtype": "bfloat16"}
    for rows, cols, batch in [
        *((n, n, None) for n in (1024, 2048, 4096, 8192)),
        *((n, 4 * n, None) for n in (1024, 2048, 4096)),
        (4096, 1024, None),
        (1024, 1024, 16),
        (768, 3072, 12),
    ]
]


@dataclass(frozen=True, kw_only=True)
class MatrixCase(Case):
    rows: int = parameter(256, "of the input", always=True)
    cols: int = parameter(256, "of the input", always=True)
    batch: int | None = parameter(None, "matrices in a stack; the input is 2-D unless this is set")
    layout: Literal["contiguous", "transposed", "sliced"] = parameter(
        "contiguous", "row-major, column-major, or an unaligned part of a wider array"
    )

    @property
    def lead(self) -> tuple[int, ...]:
        return () if self.batch is None else (self.batch,)

    @property
    def axes(self) -> tuple[str, ...]:
        return ("row", "column") if self.batch is None else ("matrix", "row", "column")

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (*self.lead, self.rows, self.cols)

    def lay_out(self, arrays: Sequence[Array], xp: Any) -> tuple[Array, ...]:
        if self.layout == "transposed":
            return (empty_like(arrays[0], (*self.lead, self.cols, self.rows), xp).mT,)
        return (empty_like(arrays[0], (*self.lead, self.rows, self.cols + 3), xp)[..., 1:-2],)
