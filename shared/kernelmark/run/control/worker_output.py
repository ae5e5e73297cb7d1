"""What a worker prints. Its start is passed on to standard error, and its end is kept to explain a crash."""

import os
import sys
from typing import IO

from kernelmark.results.text import printable

_SHOWN_BYTES = 4096
_KEPT_BYTES = 400


class WorkerOutput:
    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._seen_bytes = 0
        self._end = b""
        os.set_blocking(pipe.fileno(), False)

    def fileno(self) -> int:
        return self._pipe.fileno()

    def drain(self) -> bool:
        """Read what has arrived. Returns False when there is no more."""
        try:
            chunk = os.read(self.fileno(), 2**20)
        except BlockingIOError:
            return False
        room = _SHOWN_BYTES - self._seen_bytes
        if room > 0:
            text = chunk[:room].decode(errors="replace")
            if len(chunk) >= room:
                text += "\n[further output from this worker is hidden]\n"
            sys.stderr.write("\n".join(map(printable, text.split("\n"))))
        self._seen_bytes += len(chunk)
        self._end = (self._end + chunk)[-_KEPT_BYTES:]
        return bool(chunk)

    def last_line(self) -> str:
        return self._end.decode(errors="replace").strip().rpartition("\n")[2]

    def close(self) -> None:
        self._pipe.close()
