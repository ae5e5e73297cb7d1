"""A slice of several hosts: finding the others, and agreeing with them."""

import json
import os
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all

from kernelmark.errors import UsageError

_ADDRESS, _COUNT, _RANK = "JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID"


def _alone() -> bool:
    """Whether libtpu's settings already rule out other hosts, as in a notebook, or with a process for each chip."""
    peers = os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES")
    return "," not in peers if peers else "TPU_VISIBLE_CHIPS" in os.environ


def join(on_tpu: bool) -> int:
    """Join the processes that the environment names, or else a Cloud TPU's slice. Returns how many were named."""
    address, count, rank = (os.environ.get(name, "") for name in (_ADDRESS, _COUNT, _RANK))
    if on_tpu and not (count or rank):
        if not _alone():
            with suppress(ValueError, OSError):  # no cluster was detected, or this TPU host has no metadata to ask
                jax.distributed.initialize()
        return 1
    if not (address or count or rank):
        return 1
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and count.isdecimal() and rank.isdecimal() and int(rank) < int(count)):
        raise UsageError(f"several processes need {_ADDRESS}=HOST:PORT, {_COUNT}=N and {_RANK} from 0 to N − 1")
    jax.distributed.initialize(
        address,
        int(count),
        int(rank),
        cluster_detection_method="deactivate",
        # JAX would listen on every interface, even for a loopback address.
        coordinator_bind_address=address if host in ("127.0.0.1", "localhost", "[::1]") else None,
    )
    return int(count)


def from_leader(value: Any) -> Any:
    """Process 0's JSON value. Every process must call this at the same point."""
    text = json.dumps(value, default=lambda x: x.item() if isinstance(x, np.generic) else repr(x)).encode()
    # Each length is another program to compile, so there are few of them. JSON ignores the spaces.
    size = int(broadcast_one_to_all(np.int32(max(4096, 2 ** len(text).bit_length()))))
    words = np.frombuffer(text[:size].ljust(size), np.int32)
    return json.loads(broadcast_one_to_all(words).tobytes())
