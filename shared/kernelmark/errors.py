"""The two errors that users meet, and the wording of their messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """The request can't be carried out as given. The command line prints it and exits with 2."""


class Unsupported(Exception):
    """Raised by a kernel to decline a case or a configuration. The text becomes the row's message."""


def unknown(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """An error for a mistyped name, which suggests the nearest one."""
    names = list(dict.fromkeys(known))
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.6)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names) or '(none)'}"
    return UsageError(f"unknown {kind} {name!r}; {hint}")


def beyond_memory(needed: int, available: int, where: str = "memory") -> str:
    return f"needs about {needed / 2**30:,.1f} GiB of {where}, and {available / 2**30:,.1f} GiB is available"
