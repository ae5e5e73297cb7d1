"""How a command ends when it can't go on: with one line, and an exit status that says which way."""

import errno
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, NoReturn

from kernelmark.errors import OutputError, UsageError, is_full_disk

BAD_USAGE = 2
CANT_WRITE = 3
CLOSED_PIPE = 141  # as a shell reports any program that a closed pipe has stopped


def tell(text: str) -> None:
    """Print a line on standard error. Losing it is no reason to lose a run."""
    from kernelmark.results.text import printable

    try:
        print(printable(text), file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def discard(stream: Any) -> None:
    """Python flushes its streams as it exits, and would meet the same error again."""
    with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _end(message: str, status: int) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:
        discard(sys.stdout)
    tell(f"kernelmark: {message}")
    sys.exit(status)


def ending_plainly(command: Callable[..., None]) -> Callable[..., None]:
    """This wraps each command, and not the whole program, because Typer takes a closed pipe for exit status 1."""

    @wraps(command)
    def wrapper(**options: Any) -> None:
        try:
            try:
                command(**options)
            finally:
                sys.stdout.flush()
        except UsageError as error:
            _end(str(error), BAD_USAGE)
        except OutputError as error:
            _end(str(error), CANT_WRITE)
        except OSError as error:
            if error.errno == errno.EPIPE:
                _end("the output's pipe was closed early; nothing that was stored is lost", CLOSED_PIPE)
            if not is_full_disk(error):
                raise
            _end(f"can't write {error.filename or 'the output'}: {error.strerror}", CANT_WRITE)

    return wrapper
