"""Registers every kernel of the corpus.

kernelmark run attention --load benchmarks/corpus/load.py --kernel empty_rows_are_nan --suite conformance
"""

import sys
from pathlib import Path

import kernelmark

sys.path.insert(0, str(Path(__file__).parents[2]))  # a loaded file is no part of its package

from benchmarks.corpus import FAULTS, HONEST

for entry in [*FAULTS, *HONEST]:
    kernelmark.kernel(entry.case.workload, name=entry.name)(entry.set_up)
