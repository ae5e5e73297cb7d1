"""Why a kernel's output is wrong: where, by how much, and in what pattern. All of it is pure, and none of it judges.

A sentence states only what the values show. Where they show no pattern, none is named.
"""

from kernelmark.measure.diagnosis.model import Diagnosis, ErrorMap
from kernelmark.measure.diagnosis.outputs import Context, diagnose

__all__ = ["Context", "Diagnosis", "ErrorMap", "diagnose"]
