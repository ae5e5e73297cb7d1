"""A slice of several hosts: finding the others, and agreeing with them."""

import json
import os
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src.distributed import global_state
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather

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


class Place(NamedTuple):
    """Where this host stands among the others. Workers are numbered as the user knows them."""

    worker: int
    leading_worker: int
    leads: bool


def _worker_number() -> int:
    """`JAX_PROCESS_ID`, or a Cloud TPU's worker id.

    On a TPU, `jax.process_index()` is neither: it follows the wiring of the chips, and may change at each start.
    See https://github.com/apple/axlearn/pull/745.
    """
    if jax.distributed.is_initialized():
        return global_state.process_id
    named = os.environ.get("TPU_WORKER_ID", "")
    return int(named) if named.isdecimal() else jax.process_index()


def find_place() -> Place:
    """The lowest-numbered worker leads. Every process must call this at the same point."""
    worker = _worker_number()
    if jax.process_count() == 1:
        return Place(worker, worker, leads=True)
    everyone = process_allgather(np.array([worker, jax.process_index()], np.int32)).tolist()
    leading_worker, leading_process = min(everyone)  # the process index settles a tie
    return Place(worker, leading_worker, leads=leading_process == jax.process_index())


def from_leader(value: Any, leads: bool) -> Any:
    """The leader's JSON value. Every process must call this at the same point."""
    text = json.dumps(value, default=lambda x: x.item() if isinstance(x, np.generic) else repr(x)).encode()
    # Each length is another program to compile, so there are few of them. JSON ignores the spaces.
    own_size = np.int32(max(4096, 2 ** len(text).bit_length()))
    size = int(broadcast_one_to_all(own_size, is_source=leads))
    words = np.frombuffer(text[:size].ljust(size), np.int32)
    return json.loads(broadcast_one_to_all(words, is_source=leads).tobytes())
