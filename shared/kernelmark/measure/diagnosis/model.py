"""A diagnosis, as it crosses from the worker and as a row stores it."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class MapAxis:
    name: str
    edges: list[int]  # cell i covers the indices from edges[i] to just before edges[i + 1]


@dataclass(frozen=True, kw_only=True)
class ErrorMap:
    """One array along two of its axes. Each cell covers all of the other axes."""

    array: str
    down: MapAxis | None  # None where the map is a single line
    across: MapAxis
    cells: list[list[float | None]]  # the share of values that are wrong, or None where none was checked


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    lines: list[str] = field(default_factory=list)  # sentences
    stack: list[str] = field(default_factory=list)  # a traceback's lines, whose indentation matters
    map: ErrorMap | None = None
