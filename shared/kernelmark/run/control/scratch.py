"""A temporary folder that goes away even if this process is killed."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "kernelmark-revision-"
_LOCKED = "locked"  # a file that says that the folder's owner has taken its lock


@contextmanager
def scratch_folder() -> Iterator[Path]:
    _remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    # The cleaner acts when our end of its pipe closes, which happens however we die. A dying worker may still write.
    script = 'read _; rm -rf "$0" || { sleep 2; chmod -R u+w "$0"; rm -rf "$0"; }'
    command, nowhere = ["/bin/sh", "-c", script, str(folder)], subprocess.DEVNULL
    cleaner = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True)
    with cleaner, _locked(folder):
        (folder / _LOCKED).touch()
        yield folder


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned() -> None:
    """The cleaner may have died with its run, as when a container is stopped."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if (folder / _LOCKED).exists():
                with _locked(folder, wait=False):
                    shutil.rmtree(folder)
