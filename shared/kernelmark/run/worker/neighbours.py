"""What a kernel file can import.

Each file gets what a script would: its own folder and the working directory come before installed packages. The modules
that it finds there are in `sys.modules` only while its code runs, so two files can each have a `helper.py`.
"""

import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from importlib.abc import Loader
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Hears of each import: by whom, the module's name, its spec if it is the file's own, and who lent it, if anyone did.
OnImport = Callable[["Neighbourhood", str, ModuleSpec | None, "Neighbourhood | None"], None]


def _as_prefixes(*folders: str) -> tuple[str, ...]:
    return tuple({os.path.join(spelling, "") for folder in folders for spelling in (folder, os.path.realpath(folder))})


PACKAGE_FOLDERS = _as_prefixes(*site.getsitepackages(), site.getusersitepackages())
LIBRARY_FOLDERS = PACKAGE_FOLDERS + _as_prefixes(sysconfig.get_path("stdlib"), os.path.dirname(os.__file__))


def is_installed(path: str) -> bool:
    return os.path.join(path, "").startswith(LIBRARY_FOLDERS)


class _ExactLoader(SourceFileLoader):
    """Python trusts cached bytecode if the source has the same size and second, which a quick edit may keep."""

    def path_stats(self, path: str) -> dict[str, Any]:
        found = os.stat(path)
        return {"mtime": found.st_mtime_ns, "size": found.st_size}


class _Borrower(Loader):
    """Hands over a module that another kernel file has already run."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self._module


class Neighbourhood:
    """One kernel file's import path and modules. Between `enter` and `leave` it is the first of Python's finders."""

    def __init__(
        self, file: str, root: str | None, others: Iterable["Neighbourhood"], on_import: OnImport | None
    ) -> None:
        self.file, self._others, self._on_import = file, others, on_import or (lambda *_: None)
        self._folder, self._root = os.path.dirname(file), root and os.path.abspath(root)
        self._outer_path = list(sys.path)
        self._first = [self._folder, *filter(None, [self._root])]
        self.first_path = [*self._first, *sys.path, os.getcwd()]  # as it is before the file's code can change it
        self._path = list(self.first_path)

        self._own_names: set[str] = set()
        self._own: dict[str, ModuleType] = {}
        self._hidden: dict[str, ModuleType] = {}
        self._shadowed: list[str] = []
        self._modules_seen = 0

    def enter(self) -> None:
        self._outer_path, sys.path[:] = list(sys.path), self._path
        if len(sys.modules) != self._modules_seen:  # the search is too slow to repeat between samples
            self._modules_seen = len(sys.modules)
            tops = self.shadowed()
            self._shadowed = [name for name in list(sys.modules) if name.partition(".")[0] in tops]
        self._hidden = {name: sys.modules.pop(name) for name in self._shadowed if name in sys.modules}
        sys.modules.update(self._own)
        sys.meta_path.insert(0, self)

    def leave(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)
        self._own = {name: sys.modules.pop(name) for name in self._own_names if name in sys.modules}
        sys.modules.update(self._hidden)
        # A library that has extended the path stays imported, so its folders stay too.
        added = [entry for entry in sys.path if entry not in self._path and is_installed(str(entry))]
        self._path, sys.path[:] = list(sys.path), self._outer_path + added

    def shadowed(self) -> set[str]:
        """The modules that are already imported, but for which this file has another of the same name."""
        names = set()
        for folder in self._own_folders():
            with suppress(OSError):
                names |= {entry.partition(".")[0] for entry in os.listdir(folder)}
        found = set()
        for name in names & sys.modules.keys() - self._own.keys() - {"__main__"}:
            spec, imported = self._find_top(name), getattr(sys.modules[name], "__file__", None)
            if spec and spec.origin and self._is_own(spec) and not _same_file(spec.origin, imported):
                found.add(name)
        return found

    @property
    def hidden(self) -> set[str]:
        """The modules that `enter` has set aside, because this file has its own."""
        return set(self._hidden)

    def adopt(self, module: ModuleType) -> None:
        self._own_names.add(module.__name__)
        sys.modules[module.__name__] = module

    def can_import_itself_as(self, name: str) -> bool:
        spec = None if "." in name or name in sys.modules else self._find_top(name)
        return bool(spec and spec.origin == self.file)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        parent = name.rpartition(".")[0]
        if parent:
            spec = PathFinder.find_spec(name, path) if parent in self._own_names else None
        else:
            spec = self._find_top(name)
        if spec is None or not (parent or self._is_own(spec)):
            self._on_import(self, name, None, None)
            return spec if self._is_passed_over(name) else None

        # Files with one import path share their modules, so that a module which they both import runs once.
        lender = next((other for other in self._others if name in other._own and other._path == sys.path), None)
        if lender and lender is not self:
            spec.loader = _Borrower(lender._own[name])
        elif spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _ExactLoader(name, spec.origin)
        self._own_names.add(name)
        self._on_import(self, name, spec, lender)
        return spec

    def _own_folders(self) -> list[str]:
        added = [entry for entry in sys.path if entry not in self._outer_path]
        return [os.path.abspath(entry) for entry in [*self._first, *added] if not is_installed(str(entry))]

    def _is_own(self, spec: ModuleSpec) -> bool:
        places = list(spec.submodule_search_locations or [spec.origin or ""])
        return os.path.dirname(os.path.abspath(places[0])) in self._own_folders() and spec.origin != "built-in"

    def _is_passed_over(self, name: str) -> bool:
        """A kernel file named `triton.py` still imports Triton, and the working directory never hides Python's own."""
        if name == os.path.basename(self.file).removesuffix(".py"):
            return True
        return name in sys.stdlib_module_names and not PathFinder.find_spec(name, [self._folder])

    def _find_top(self, name: str) -> ModuleSpec | None:
        if BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):
            return None
        if self._is_passed_over(name):
            elsewhere = PathFinder.find_spec(name, [entry for entry in self._outer_path if entry not in self._first])
            if elsewhere and elsewhere.origin:
                return elsewhere
        return PathFinder.find_spec(name)


def _same_file(path: str, other: str | None) -> bool:
    return other is not None and os.path.realpath(path) == os.path.realpath(other)
