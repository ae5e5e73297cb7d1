"""From a table of slowdowns, the fewest configurations that serve every shape, and the best single one."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import comb, inf
from statistics import geometric_mean

# For one shape: by configuration, its time over the best one's. Those that weren't timed there are absent.
Slowdowns = Mapping[str, float]

TOLERANCE = 1.03
_MOST_SUBSETS = 50_000


def mean_slowdown(keys: Iterable[str], table: Sequence[Slowdowns]) -> float:
    """The geometric mean over the shapes, if each uses the best of these configurations."""
    chosen = list(keys)
    best = [min((row.get(key, inf) for key in chosen), default=inf) for row in table]
    return inf if inf in best else geometric_mean(best)


def ranked(table: Sequence[Slowdowns]) -> list[str]:
    """Those that were timed on the most shapes come first, and among them the fastest on average."""

    def merit(key: str) -> tuple[int, float]:
        own = [row[key] for row in table if key in row]
        return -len(own), geometric_mean(own)

    return sorted(dict.fromkeys(key for row in table for key in row), key=merit)


def fewest(table: Sequence[Slowdowns]) -> list[str]:
    """The smallest set that has a configuration within `TOLERANCE` for each shape. Of several, the fastest."""
    serves = {
        key: {place for place, row in enumerate(table) if row.get(key, inf) <= TOLERANCE} for key in ranked(table)
    }
    useful = [key for key, shapes in serves.items() if shapes]

    def serve_all(keys: Sequence[str]) -> bool:
        return len(set().union(*(serves[key] for key in keys))) == len(table)

    for size in range(1, len(useful) + 1):
        if comb(len(useful), size) > _MOST_SUBSETS:
            break
        covers = list(filter(serve_all, combinations(useful, size)))
        if covers:
            return list(min(covers, key=lambda keys: mean_slowdown(keys, table)))

    # There are too many subsets to try, so take whichever configuration serves the most shapes that are left.
    chosen: list[str] = []
    left = set(range(len(table)))
    while left:
        chosen.append(max(useful, key=lambda key: len(serves[key] & left)))
        left -= serves[chosen[-1]]
    return chosen
