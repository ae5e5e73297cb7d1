"""Faults that real kernels have had, and honest kernels that a careless check would reject.

Each fault is written anew, as a small NumPy kernel, from the public report that it links. A report about another
operation lends its mechanism. Races are simulated by unseeded odds, so a checker may catch them in one run and miss
them in the next. `benchmarks/faults.py` scores the corpus, `benchmarks/diagnoses.py` prints how its faults are
explained, and `load.py` offers it to `kernelmark run --load`.
"""

from benchmarks.corpus import calls, honest, indices, layouts, masks, memory, ranges, rounding, tails
from benchmarks.corpus.entries import FAULTS, HONEST, Entry, Fault

__all__ = [
    "FAULTS",
    "HONEST",
    "Entry",
    "Fault",
    "calls",
    "honest",
    "indices",
    "layouts",
    "masks",
    "memory",
    "ranges",
    "rounding",
    "tails",
]
