"""The backend contract: what every backend must do for its rows to be believed, tried on the device itself.

It runs in the worker. `kernelmark doctor --check` and each package's tests run all of it, and a run on an accelerator
starts with the timer's part.
"""

from kernelmark.measure.contract.checks import check_backend, check_timer
from kernelmark.measure.contract.findings import Finding, failures, require_kept

__all__ = ["Finding", "check_backend", "check_timer", "failures", "require_kept"]
