"""The errors that users meet, and the wording of their messages."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """The request can't be carried out as given. The command line prints it and exits with 2."""


class OutputError(OSError):
    """Results can't be stored, as on a full disk. The command line prints it and exits with 3."""


class Unsupported(Exception):
    """Raised by a kernel to decline a case or a configuration. The text becomes the row's message."""


class WrongStructure(Exception):
    """A kernel's result is not arranged as the reference's is, so the kernel is `wrong` whatever its values."""


class Unjudgeable(Exception):
    """A case's reference has failed, so no kernel can be checked on it. Its cause is what the reference raised."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status  # for each kernel's row


def unknown(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """An error for a mistyped name, which suggests the nearest one."""
    names = list(dict.fromkeys(known))
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.6)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names) or '(none)'}"
    return UsageError(f"unknown {kind} {name!r}; {hint}")


def is_full_disk(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cant_write(place: object, error: OSError) -> Exception:
    """For the first write to a place. Unless the disk is full, the user has named a bad one."""
    kind = OutputError if is_full_disk(error) else UsageError
    return kind(f"can't write to {place}: {error.strerror or error}")


def beyond_memory(needed: int, available: int, where: str = "memory") -> str:
    return f"needs about {needed / 2**30:,.1f} GiB of {where}, and {available / 2**30:,.1f} GiB is available"
