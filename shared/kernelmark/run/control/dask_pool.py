"""A Dask cluster as a pool. Each Dask worker supervises its own device, and the client alone writes results."""

import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from kernelmark.errors import UsageError
from kernelmark.results.tuned import Winners
from kernelmark.run.control.code_log import CodeRecord, unlike_own
from kernelmark.run.control.pool import Result, run_once
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.request import Request
from kernelmark.run.used_code import Code, listed

_CONNECT_S, _FIRST_WORKER_S = 5, 600

_device = threading.Lock()  # however many threads a Dask worker has, its device does one thing at a time
_supervisors: dict[str, Supervisor] = {}


def _release(token: str) -> None:
    if supervisor := _supervisors.pop(token, None):
        supervisor.close()


def _work_here(
    token: str, request: Request, winners: Winners, work: Callable[[Supervisor, Any], Result], item: Any
) -> tuple[Result, list[Code]]:
    with _device:
        for other in [other for other in _supervisors if other != token]:  # left by a client that was killed
            _release(other)
        if token not in _supervisors:
            _supervisors[token] = Supervisor(Worker(request), winners)
        supervisor = _supervisors[token]
        return work(supervisor, item), supervisor.worker.code()


class DaskPool:
    def __init__(self, request: Request, note: Callable[[str], None]) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError('--scheduler needs Dask; in a clone, run pip install ".[dask]"') from None
        self._dask, self._token = distributed, secrets.token_hex(8)
        self._workers: list[str] | None = None
        self._code = CodeRecord(list(request.sources))  # the files are read here, and so travel with the request
        self._here = partial(_work_here, self._token, request, Winners())
        try:
            self._client = distributed.Client(request.scheduler, timeout=_CONNECT_S, set_as_default=False)
            if not self._client.nthreads():
                note(f"Waiting for a worker to join {request.scheduler}.")
                self._client.wait_for_workers(1, timeout=_FIRST_WORKER_S)
        except (OSError, ValueError) as error:
            raise UsageError(f"can't use the Dask scheduler {request.scheduler}: {error}") from error

    @property
    def width(self) -> int:
        return max(1, len(self._client.nthreads(self._workers)))

    def _submit(self, work: Callable[[Supervisor, Any], Any], item: Any, workers: list[str] | None, **more: Any) -> Any:
        task = partial(self._here, work, item)  # closed, so that Dask doesn't look for keys inside the item
        return self._client.submit(task, key=f"kernelmark-{secrets.token_hex(8)}", workers=workers, **more)

    def map(self, work: Callable[[Supervisor, Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        futures = [self._submit(work, item, self._workers) for item in items]
        for future in self._dask.as_completed(futures, loop=self._client.loop):
            try:
                yield self._accept(*future.result())
            except self._dask.KilledWorker as error:
                raise UsageError(f"Dask gave up after losing several workers; --resume goes on: {error}") from error

    def _accept(self, result: Result, used: list[Code]) -> Result:
        """No result counts unless it came from the user's own version of the code."""
        for file, code in zip(self._code.files, used, strict=True):
            news = {name: digest for name, digest in code.items() if self._code.add(file, name, digest)}
            if names := unlike_own(file, news):
                raise UsageError(
                    f"a Dask worker lacks your version of {listed(names)}, which {Path(file).name} uses; copy it there"
                )
        return result

    def code(self) -> list[Code]:
        return self._code.code()

    def changed(self, earlier: list[Code]) -> list[str]:
        """On the worker that is asked, or here, since the other workers will be held to what is here."""
        here = [name for file, code in zip(self._code.files, earlier, strict=True) for name in unlike_own(file, code)]
        return here or run_once(self, lambda supervisor: supervisor.worker.changed(earlier))

    def keep_to(self, device: str) -> None:
        def matches(supervisor: Supervisor, _: None) -> str | None:
            return _own_address() if supervisor.worker.fetch_info().device.name == device else None

        # Loosely placed, so that a worker which dies meanwhile doesn't leave its question waiting for ever.
        asked = [self._submit(matches, None, [worker], allow_other_workers=True) for worker in self._client.nthreads()]
        self._workers = sorted({address for address, _ in self._client.gather(asked) if address})
        if not self._workers:
            raise UsageError(f"no worker with a {device} is left")

    def close(self) -> None:
        with suppress(OSError):
            self._client.run(_release, self._token, on_error="ignore")
        self._client.close()


def _own_address() -> str:
    from distributed import get_worker

    return get_worker().address
