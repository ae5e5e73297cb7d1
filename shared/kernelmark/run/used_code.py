"""The record of what a kernel file imported and read. The worker writes it, and the supervisor keeps it.

A record gives the digest of each thing under a name that can be looked up again, in another checkout or on another
machine, without running the kernel:

| Name | What it is |
|---|---|
| `kernel file` | The loaded file itself |
| `module a.b` | Whichever file `import a.b` finds |
| `package a/b.cu` | A file inside the installed package `a` |
| `neighbour ../b.npy` | A file, from the kernel file's folder |
| `file b.npy` | A file, from the working directory, `~` or the root |
"""

import hashlib
import os
import pkgutil
from collections.abc import Sequence
from pathlib import Path

Code = dict[str, str]

KERNEL_FILE = "kernel file"
ABSENT = "absent"  # in place of a digest, for what the kernel looked for and didn't find
MADE = "made"  # in place of a digest, for what the kernel wrote itself: that is no input of it
EVERY_FILE = ""  # in place of a kernel file, for installed modules, which all kernel files share

_DIGEST_LENGTH = 16
_USER = "/$USER/"  # in place of a folder that is named after the user, as in /scratch/ada


def digest_of_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_LENGTH]


def digest_of_file(path: str | None) -> str:
    if path is None or not os.path.isfile(path):
        return ABSENT
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]
    except OSError:
        return ABSENT


def find_module(name: str, folders: Sequence[str]) -> str | None:
    """The file that importing a module from these folders would run. Nothing is imported."""
    origin, parts = None, name.split(".")
    for depth in range(1, len(parts) + 1):
        finders = filter(None, map(pkgutil.get_importer, folders))
        specs = list(filter(None, (finder.find_spec(".".join(parts[:depth])) for finder in finders)))
        # Folders with no __init__.py count only where there is no proper module, and then all of them do.
        specs = [spec for spec in specs if spec.origin][:1] or specs
        origin = specs[0].origin if specs else None
        folders = [folder for spec in specs for folder in spec.submodule_search_locations or []]
    return origin


def find(name: str, kernel_file: str, import_folders: Sequence[str]) -> str | None:
    """The path that a name in a kernel file's record stands for here."""
    kind, _, rest = name.replace(_USER, f"/{Path.home().name}/").partition(" ")
    if kind == "module":
        return find_module(rest, import_folders)
    if kind == "package":
        paths = (os.path.join(folder, rest) for folder in import_folders)
        return next(filter(os.path.isfile, paths), None)
    if kind == "neighbour":
        return os.path.join(os.path.dirname(kernel_file), rest)
    return os.path.expanduser(rest)


def name_of_file(opened: str, kernel_file: str) -> str:
    """A name for a path as a kernel gave it. It holds neither the user's home folder nor their name."""
    name = _name_of_file(opened, kernel_file)
    return name.replace(f"/{Path.home().name}/", _USER)


def _name_of_file(opened: str, kernel_file: str) -> str:
    if not os.path.isabs(opened):
        return f"file {os.path.normpath(opened)}"
    path, folder, home = Path(os.path.normpath(opened)), Path(kernel_file).parent, Path.home()
    shared = Path(os.path.commonpath([path, folder]))
    if shared == folder or not home.is_relative_to(shared):
        return f"neighbour {os.path.relpath(path, folder)}"
    return f"file ~/{path.relative_to(home)}" if path.is_relative_to(home) else f"file {path}"


def listed(names: Sequence[str]) -> str:
    """Some names, for a message."""
    shown = ", ".join(f"the {name}" for name in names[:3])
    return f"{shown} and {len(names) - 3} more" if len(names) > 3 else shown
