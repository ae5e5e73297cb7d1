"""Make a worker run a copy of the repository in place of the working tree.

The working directory and the import path move to the copy, and a finder moves whatever an editable install's own
finder comes up with. An audit hook then refuses any file of the working tree that is still reached, if the copy's is
different. Each refusal is also reported to the supervisor, because the user's code may catch the exception.

The working tree's side runs this too, with nothing to move, so that both sides pay the same for the hook.
"""

import csv
import filecmp
import json
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlparse

from kernelmark.run.checkout import ABSENT, ELSEWHERE, INSTALLED, LEAKED, Checkout
from kernelmark.run.worker.code_watch import CACHE_NAMES, CACHE_VARIABLES, words_of
from kernelmark.run.worker.neighbours import PACKAGE_FOLDERS, is_installed


class WrongCopy(RuntimeError):
    """A file is not this side's."""


def _inside(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


class Redirect:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        caches = [value for name, value in os.environ.items() if value and name.endswith(CACHE_VARIABLES)]
        folders = map(os.path.realpath, [sys.prefix, sys.base_prefix, tempfile.gettempdir(), *caches])
        # An environment or a cache may lie inside the repository, and is no part of its code.
        self._not_code = [folder for folder in folders if not _inside(checkout.tree, folder)]
        self._installed = set() if checkout.own_packages else set(_installed_from(checkout.tree))
        self._allowed: set[str] = set()
        self._busy = threading.local()

    def start(self) -> None:
        for module in list(sys.modules.values()):  # a .pth file may have imported some already
            self._using(getattr(module, "__dict__", {}).get("__file__"))
        if self._checkout.is_copy:
            self._move()
        _write_no_bytecode_in(self._checkout.tree, but=self._not_code)
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._hook())

    def _move(self) -> None:
        moved = self._moved_entries(sys.path)
        os.chdir(self._in_copy(os.getcwd()) or os.getcwd())
        sys.path[:] = [moved.get(entry, entry) for entry in sys.path]
        if moved:  # for a Python that a kernel starts
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*moved.values(), os.environ.get("PYTHONPATH")]))
        # torch keeps each extension's build under its name alone, so one side could load the other's.
        os.environ["TORCH_EXTENSIONS_DIR"] = os.path.join(os.path.dirname(self._checkout.reports), "torch_extensions")

    def _moved_entries(self, import_path: Iterable[str]) -> dict[str, str]:
        """An entry that names no file, such as setuptools' placeholder for namespace packages, stays as it is."""
        return {entry: moved for entry in import_path if os.path.exists(entry) and (moved := self._in_copy(entry))}

    def _in_copy(self, path: str) -> str | None:
        """The copy's counterpart of a path in the working tree. It is None for any other path."""
        real, checkout = os.path.realpath(path), self._checkout
        if _inside(real, checkout.folder) or not _inside(real, checkout.tree) or is_installed(real):
            return None
        relative = Path(real).relative_to(checkout.tree)
        if any(_inside(real, folder) for folder in self._not_code) or any(map(_holds_no_code, relative.parts)):
            return None
        return str(checkout.folder / relative)

    def _in_tree(self, path: str) -> str | None:
        """The reverse of `_in_copy`."""
        path, checkout = os.path.abspath(path), self._checkout
        if not (checkout.is_copy and _inside(path, checkout.folder)):
            return None
        original = checkout.tree + path.removeprefix(checkout.folder)
        return original if self._in_copy(original) else None

    def _report(self, kind: str, path: str) -> None:
        with open(self._checkout.reports, "a") as reports:
            reports.write(json.dumps([kind, path]) + "\n")

    def _refuse(self, kind: str, path: str) -> None:
        self._report(kind, path)
        raise WrongCopy(f"{path} is not this side's")

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith("kernelmark"):  # the worker must match its supervisor
            return None
        later = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None:
            return self._find_through_tree(name, path)
        return self._moved(spec)

    def _find_through_tree(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """The copy lacks a module. The working tree may have it, or a strict editable install's link to it."""
        folders = list(filter(None, map(self._in_tree, sys.path if path is None else path)))
        spec = PathFinder.find_spec(name, folders) if folders else None
        return self._moved(spec) if spec else None

    def _moved(self, spec: ModuleSpec) -> ModuleSpec:
        locations = spec.submodule_search_locations
        if not (spec.has_location and spec.origin):  # it is built in, or a package with no __init__.py
            if locations and (entries := self._moved_entries(locations)):
                spec.submodule_search_locations = [entries.get(folder, folder) for folder in locations]
            return spec
        origin = self._in_copy(spec.origin)
        if origin is None:
            return spec
        if moved := os.path.isfile(origin) and spec_from_file_location(spec.name, origin):
            return moved
        # The module may have been a package in the revision, or the other way round.
        folder = os.path.dirname(origin if locations is None else os.path.dirname(origin))
        self._report(ABSENT, os.path.realpath(spec.origin))
        if other_form := PathFinder.find_spec(spec.name, [folder]):
            return other_form
        raise ModuleNotFoundError(f"No module named {spec.name!r}", name=spec.name)

    def _hook(self) -> Callable[[str, tuple[Any, ...]], None]:
        paths_of: dict[str, Callable[..., Sequence[Any]]] = {
            "open": lambda path, mode, flags: [] if flags & (os.O_WRONLY | os.O_CREAT) else [path],
            "exec": lambda code: [getattr(code, "co_filename", None)],
            "import": lambda name, file, *_: [file],  # only an extension module's event has a file
            "ctypes.dlopen": lambda path: [path],
            "subprocess.Popen": lambda program, arguments, *_: _files_among(arguments),
            "os.system": lambda command: _files_among([command]),
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in paths_of and not getattr(self._busy, "now", False):
                self._busy.now = True
                try:
                    with suppress(OSError, TypeError, ValueError):  # an odd path is the kernel's business
                        for path in paths_of[event](*arguments):
                            self._using(path)
                finally:
                    self._busy.now = False

        return hook

    def _using(self, given: Any) -> None:
        """Check a file that is about to be read or run."""
        if not isinstance(given, str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(given))
        if path in self._allowed:
            return
        if self._installed and os.path.realpath(path) in self._installed:
            self._refuse(INSTALLED, path)
        if (own := self._in_copy(path)) and os.path.isfile(path):
            if not (os.path.isfile(own) and filecmp.cmp(path, own, shallow=False)):
                self._refuse(LEAKED, os.path.realpath(path))
        elif original := self._in_tree(path):
            # Python prefers a compiled module to the source beside it, so the working tree would run that.
            compiled = EXTENSION_SUFFIXES if path.endswith(".py") else []
            pairs = [(path, original), *((path[:-3] + suffix, original[:-3] + suffix) for suffix in compiled)]
            for in_copy, in_tree in pairs:
                if os.path.isfile(in_tree) and not os.path.exists(in_copy):
                    self._report(ABSENT, in_tree)
        elif self._is_from_another_checkout(path):
            self._refuse(ELSEWHERE, path)
        self._allowed.add(path)

    def _is_from_another_checkout(self, path: str) -> bool:
        """An environment that several clones share has its editable install in only one of them."""
        checkout, file = self._checkout, Path(path)
        if checkout.own_packages or file.name != "__init__.py" or is_installed(path):
            return False
        if _inside(os.path.realpath(path), checkout.tree) or _inside(path, checkout.folder):
            return False
        top = next((folder for folder in file.parents if (folder / ".git").exists()), None)
        return top is not None and top != file.parent and (checkout.tree / file.relative_to(top)).is_file()


def _holds_no_code(folder: str) -> bool:
    is_metadata = folder.endswith((".egg-info", ".dist-info"))
    return is_metadata or folder in (".git", "site-packages") or folder.startswith(CACHE_NAMES)


def _files_among(arguments: Any) -> list[str]:
    """A compiler's own reading can't be seen, but its sources are among its arguments."""
    return [word for argument in map(os.fsdecode, arguments) for word in words_of(argument)]


def _installed_from(tree: str) -> Iterator[str]:
    """The modules that an installer has copied or built from the repository into this environment."""
    for record in (found for folder in PACKAGE_FOLDERS for found in Path(folder).glob("*.dist-info/direct_url.json")):
        with suppress(OSError, ValueError, KeyError):
            source = json.loads(record.read_text())
            url = urlparse(source["url"])
            if url.scheme != "file" or "dir_info" not in source:
                continue
            if record.parent.name.startswith("kernelmark") or not _inside(os.path.realpath(unquote(url.path)), tree):
                continue
            # An editable install's own Python files only lead to the working tree.
            suffixes = (*EXTENSION_SUFFIXES, *([] if source["dir_info"].get("editable") else [".py"]))
            for line in csv.reader((record.parent / "RECORD").read_text().splitlines()):
                if line and line[0].endswith(suffixes):
                    yield os.path.realpath(record.parents[1] / line[0])


def _write_no_bytecode_in(tree: str, but: Sequence[str]) -> None:
    """Python's own switch would also stop the caching of installed packages, which makes every worker slow to start."""
    write = SourceFileLoader.set_data

    def set_data(loader: SourceFileLoader, path: str, *arguments: Any, **options: Any) -> None:
        real = os.path.realpath(path)
        if not _inside(real, tree) or any(_inside(real, folder) for folder in but):
            write(loader, path, *arguments, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]
