"""Each kernel runs under its own global state, as it would in a process of its own."""

from collections.abc import Iterator
from contextlib import contextmanager

from kernelmark.backend import Backend, State


@contextmanager
def own_state(backend: Backend, state: State) -> Iterator[None]:
    """Apply `state`, and afterwards update it with what the code changed. The state outside is put back."""
    outside = backend.save_state()
    if state != outside:
        backend.restore_state(state)
    try:
        yield
    finally:
        state.update(backend.save_state())
        if state != outside:
            backend.restore_state(outside)
