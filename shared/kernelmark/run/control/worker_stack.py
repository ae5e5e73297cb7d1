"""The Python stack that a worker leaves in a file when it crashes, or when it is asked because it hangs."""

import os
import subprocess
import tempfile
from collections.abc import Mapping
from time import sleep

from kernelmark.run.worker import stacks

_POLL_S, _MOST_POLLS = 0.05, 20
_MOST_BYTES = 2**20


class WorkerStack:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def fileno(self) -> int:
        return self._file.fileno()

    def _read(self) -> str:
        return os.pread(self.fileno(), _MOST_BYTES, 0).decode(errors="replace")

    def request(self, worker: subprocess.Popen[bytes]) -> None:
        """Wait until the dump is whole. A worker that is stuck inside a driver may never write one."""
        worker.send_signal(stacks.DUMP_SIGNAL)
        dump = ""
        for _ in range(_MOST_POLLS):
            sleep(_POLL_S)
            earlier, dump = dump, self._read()
            if dump and dump == earlier:
                return

    def lines(self, sources: Mapping[str, str]) -> list[str]:
        return stacks.of_dump(self._read(), sources)

    def close(self) -> None:
        self._file.close()
