"""Run the user's kernel files, and say where their exceptions came from."""

import ast
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Collection
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from kernelmark.errors import UsageError
from kernelmark.run import used_code
from kernelmark.run.protocol import LOADING, UserFiles
from kernelmark.run.used_code import KERNEL_FILE, MADE, Code
from kernelmark.run.worker.code_watch import CodeWatch
from kernelmark.run.worker.neighbours import Neighbourhood

_loaded: set[str] = set()


class _SecondCopy(UsageError):
    """A file would import its own copy of a package that the worker already uses."""


class UserCode:
    """A worker's kernel files. Before one's code runs, `enter` must be told, so that it finds its own neighbours."""

    def __init__(self, files: UserFiles, frameworks: Collection[str]) -> None:
        """`frameworks` names the packages that the worker runs on, of which a file can't have its own copy."""
        self._files = files
        self._frameworks = {*frameworks, *(name for name in sys.modules if name.startswith("kernelmark"))}
        self._watch = CodeWatch(files.log) if files.log else None
        self._places: dict[str, Neighbourhood] = {}
        self._current: Neighbourhood | None = None
        self._digests: dict[tuple[str, str], str] = {}

    def enter(self, file: str | None) -> None:
        """From now on this file's code runs, or with None, Kernelmark's own kernels."""
        place = self._places[file] if file else None
        if place is self._current:
            return
        if self._current:
            self._current.leave()
        if place:
            place.enter()
        self._current = place
        if self._watch:
            self._watch.file = file

    @property
    def sources(self) -> dict[str, str]:
        """They come from the supervisor, so that every worker of a run sees the same, whatever is edited."""
        return self._files.sources

    def prepare(self, path: str) -> None:
        """Give a file its import path, without running it yet."""
        self.enter(None)
        on_import = self._watch.imported if self._watch else None
        self._places[path] = Neighbourhood(path, self._files.root, self._places.values(), on_import)
        if self._watch:
            self._watch.loading(path, self.sources[path])

    def run(self, path: str, change: Callable[[ast.Module], ast.Module] = lambda tree: tree) -> ModuleType:
        """Run a prepared file as a new module, after any change to its syntax tree."""
        source, place = self.sources[path], self._places[path]
        self.enter(path)
        _refuse_second_copy(path, place.hidden & self._frameworks)

        _loaded.add(path)
        module = _new_module(place)
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)  # Triton reads it
        os.environ[LOADING] = path
        try:
            exec(compile(change(ast.parse(source, path)), path, "exec"), vars(module))
        finally:
            os.environ.pop(LOADING, None)
        # The file may have extended its import path, too late to hide what was imported before it.
        in_use = self._frameworks | (self._watch.shared_packages if self._watch else set())
        _refuse_second_copy(path, place.shadowed() & in_use)
        return module

    def load(self, path: str) -> None:
        self.prepare(path)
        try:
            self.run(path)
        except _SecondCopy:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(f"can't load {Path(path).name}: {describe(error)}") from error

    def changed(self, file: str, code: Code) -> list[str]:
        """The names in an earlier record of this file that now stand for something else."""
        self.enter(None)
        return [name for name, digest in code.items() if digest != MADE and digest != self._digest(file, name)]

    def _digest(self, file: str, name: str) -> str:
        if name == KERNEL_FILE:
            return used_code.digest_of_text(self._files.sources[file])
        if (file, name) not in self._digests:
            path = used_code.find(name, file, self._places[file].first_path)
            self._digests[file, name] = used_code.digest_of_file(path)
        return self._digests[file, name]


def _refuse_second_copy(path: str, modules: set[str]) -> None:
    """Or the file would pass on the strength of code that is not its own."""
    if modules:
        raise _SecondCopy(
            f"{Path(path).name} has a copy of {min(modules)} on its import path, but the worker already uses another; "
            "install that copy, or keep the file and the working directory away from it"
        )


def _new_module(place: Neighbourhood) -> ModuleType:
    """Under the file's own name if it can be, because a process that `multiprocessing` spawns imports it by that."""
    stem = Path(place.file).stem
    module = ModuleType(stem if place.can_import_itself_as(stem) else f"kernel_file_{len(_loaded)}")
    module.__file__ = place.file
    module.__spec__ = spec_from_file_location(module.__name__, place.file)
    place.adopt(module)
    return module


def describe(error: BaseException) -> str:
    """One line, with the last place in a user's file, or else the last place of all."""
    text = f"{type(error).__name__}: {' '.join(str(error).split())}".removesuffix(": ")
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, SyntaxError) or not frames:
        return text
    frame = next((f for f in reversed(frames) if f.filename in _loaded), frames[-1])
    return f"{text} ({Path(frame.filename).name}:{frame.lineno})"
