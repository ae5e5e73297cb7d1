"""Running kernels. The folders follow the boundary between two processes.

`worker/` runs in the process that owns the device. `plan/`, `control/` and `record/` run in the supervisor, which is
the process that the user started. `protocol.py` holds every message that passes between them.
"""
