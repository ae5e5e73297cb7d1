"""Note all that the user's code imports and reads, whenever it does so.

Imports are reported by each file's `Neighbourhood`, and files by one audit hook. Each note goes to the supervisor's log
at once, so a kernel that then crashes still has its record.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from importlib.util import source_from_cache
from itertools import pairwise
from pathlib import Path
from types import FrameType
from typing import Any

from kernelmark.run import used_code
from kernelmark.run.used_code import EVERY_FILE, KERNEL_FILE, MADE, Code
from kernelmark.run.worker.neighbours import LIBRARY_FOLDERS, PACKAGE_FOLDERS, Neighbourhood, is_installed

_SYSTEM_FOLDERS = ("/dev/", "/etc/", "/proc/", "/sys/")
CACHE_NAMES = (".cache", ".nv", ".triton", "__pycache__", "torchinductor_")  # how their folders' names start
CACHE_VARIABLES = ("_CACHE_DIR", "_CACHE_HOME", "_CACHE_PATH", "TORCH_EXTENSIONS_DIR")  # how their names end


class CodeWatch:
    def __init__(self, log: str) -> None:
        self.file: str | None = None  # the kernel file whose code is running
        self._log = os.open(log, os.O_WRONLY | os.O_APPEND)
        self._records: dict[str, Code] = {}
        self._users_code: set[str] = set()  # the paths of the code whose imports count
        self._users_packages: set[str] = set()  # the installed packages that it has imported
        self._handled: set[tuple[Any, ...]] = set()
        self._written: set[str] = set()
        self._started, self._ran_a_program = time.time(), False
        self._busy = threading.local()
        # Kernelmark and its frameworks are known by their versions. Here they may be clones, which aren't installed.
        self._frameworks = tuple(_folders_of_imported_packages())
        sys.addaudithook(self._hook())

    @property
    def shared_packages(self) -> set[str]:
        """The installed packages that any kernel file has imported."""
        return {name.split()[1].partition(".")[0] for name in self._records.get(EVERY_FILE, {})}

    def loading(self, file: str, source: str) -> None:
        self._users_code.add(file)
        self._note(file, KERNEL_FILE, used_code.digest_of_text(source))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Our own reading is not the kernel's."""
        was_paused, self._busy.now = getattr(self._busy, "now", False), True
        try:
            yield
        finally:
            self._busy.now = was_paused

    def _note(self, file: str, name: str, digest: str) -> None:
        record = self._records.setdefault(file, {})
        if record.get(name) not in (digest, MADE):
            record[name] = digest
            os.write(self._log, json.dumps([file, name, digest]).encode() + b"\n")

    def imported(self, place: Neighbourhood, name: str, own: ModuleSpec | None, lender: Neighbourhood | None) -> None:
        if not own and (name.partition(".")[0] in sys.stdlib_module_names or not self._user_is_importing(name)):
            return
        if lender:  # what the module imported and read is in the lender's record
            for lent, digest in list(self._records[lender.file].items()):
                if lent != KERNEL_FILE:
                    self._note(place.file, lent, digest)

        with self.paused():
            path = used_code.find_module(name, place.first_path)
            if own and own.origin != path:  # the file has changed its import path, so the name would mislead
                if own.origin:
                    self._read(own.origin)
                return
            if path and not own and path.startswith(self._frameworks):
                return
            self._note(place.file if own or not path else EVERY_FILE, f"module {name}", self._digest(path, module=True))
        if path:
            self._users_code.add(path)
            self._handled.add((place.file, path))
            self._users_packages.add(name.partition(".")[0])

    def _user_is_importing(self, name: str) -> bool:
        """Whether the import comes from the user's code, or from a package that it imported, and not a framework."""
        if name.partition(".")[0] in self._users_packages:
            return True
        frame: FrameType | None = sys._getframe()
        while frame and _is_machinery(frame):
            frame = frame.f_back
        return bool(frame and frame.f_code.co_filename in self._users_code)

    def _hook(self) -> Callable[[str, tuple[Any, ...]], None]:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "os.rename": lambda source, target, *_: self._wrote(target),
            "import": lambda name, file, *_: self._read(file),  # only an extension module's event has a file
            "ctypes.dlopen": self._read,
            "subprocess.Popen": lambda program, arguments, *_: self._on_program(arguments),
            "os.system": lambda command: self._on_program([command]),
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            # Timed code raises other events, such as one for each `id()`, so those must cost next to nothing.
            if event in handlers and self.file and not getattr(self._busy, "now", False):
                with self.paused(), suppress(OSError, TypeError, ValueError):  # an odd path is the kernel's business
                    handlers[event](*arguments)

        return hook

    def _on_open(self, path: Any, mode: str | None, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL | os.O_APPEND):
            self._wrote(path)
        else:
            self._read(path)

    def _on_program(self, arguments: Any) -> None:
        """A compiler's own reading can't be seen, but its sources are among its arguments."""
        self._ran_a_program = True
        words = [word for argument in map(os.fsdecode, arguments) for word in words_of(argument)]
        outputs = {word for flag, word in pairwise(words) if flag == "-o"}
        for word in words:
            if word in outputs:
                self._wrote(word)
            elif os.path.splitext(word)[1] and os.path.isfile(word):
                self._read(word)

    def _wrote(self, opened: Any) -> None:
        if not self.file or isinstance(opened, int):
            return
        path = os.path.abspath(os.fsdecode(opened))
        if path not in self._written and (name := self._name(os.fsdecode(opened))):
            self._note(self.file, name, MADE)
        self._written.add(path)

    def _read(self, opened: Any) -> None:
        if not self.file or opened is None or isinstance(opened, int):
            return
        path = os.fsdecode(opened)
        if path.endswith(".pyc"):
            with suppress(ValueError):
                path = source_from_cache(path)
        if (self.file, path) in self._handled:
            return
        self._handled.add((self.file, path))
        # A missing file counts too, since the kernel may do otherwise once it is there. Libraries probe far and wide.
        is_near = not os.path.isabs(path) or path.startswith(os.path.dirname(self.file))
        counts = os.path.isfile(path) or (is_near and not os.path.exists(path))
        if counts and path != self.file and (name := self._name(path)):
            self._users_code.add(os.path.abspath(path))
            self._note(self.file, name, self._digest(path, module=False))

    def _name(self, opened: str) -> str | None:
        """A file's name in the record, unless it belongs to the system, a framework or a compiler's cache."""
        assert self.file
        path = os.path.abspath(opened)
        folders = Path(os.path.relpath(path, os.path.dirname(self.file))).parent.parts
        if any(folder.startswith(CACHE_NAMES) for folder in folders):
            return None
        if is_installed(path):
            folder = next((folder for folder in PACKAGE_FOLDERS if path.startswith(folder)), None)
            inside = path.removeprefix(folder) if folder else ""
            return f"package {inside}" if inside.partition("/")[0] in self._users_packages else None

        caches = [
            os.path.join(value, "") for key, value in os.environ.items() if value and key.endswith(CACHE_VARIABLES)
        ]
        for folder in (*_SYSTEM_FOLDERS, *self._frameworks, *caches):
            if path.startswith(folder) and not self.file.startswith(folder):
                return None
        return used_code.name_of_file(opened, self.file)

    def _digest(self, path: str | None, module: bool) -> str:
        """Compilers and native libraries write where the hook can't see, so a file newer than the worker is theirs."""
        if path and os.path.isfile(path):
            is_new = self._started < os.path.getmtime(path) < time.time() + 1
            if os.path.abspath(path) in self._written or (is_new and (self._ran_a_program or not module)):
                return MADE
        return used_code.digest_of_file(path)


def words_of(argument: str) -> list[str]:
    """An argument may be a whole shell command, or one path with spaces in it."""
    return [argument] if os.path.isfile(argument) else argument.split()


def _folders_of_imported_packages() -> Iterator[str]:
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if "." not in name and isinstance(file, str) and os.path.basename(file) == "__init__.py":
            yield os.path.join(os.path.dirname(file), "")


def _is_machinery(frame: FrameType) -> bool:
    """Whether a frame only carries out someone else's import."""
    file = frame.f_code.co_filename
    in_pythons_library = file.startswith(LIBRARY_FOLDERS) and not file.startswith(PACKAGE_FOLDERS)
    return in_pythons_library or file.startswith("<frozen") or os.path.dirname(file) == os.path.dirname(__file__)
