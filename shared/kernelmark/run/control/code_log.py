"""What the kernel files have imported and read, over all the workers of a run."""

import json
import os
import tempfile
import weakref
from collections.abc import Sequence

from kernelmark.errors import UsageError
from kernelmark.run import used_code
from kernelmark.run.used_code import ABSENT, EVERY_FILE, KERNEL_FILE, MADE, Code


class CodeRecord:
    """Gathers what workers report. The rows of one run must all come from one version of the code."""

    def __init__(self, files: Sequence[str]) -> None:
        self.files = list(files)
        self._digests: dict[str, dict[str, set[str]]] = {file: {} for file in [EVERY_FILE, *files]}

    def add(self, file: str, name: str, digest: str) -> bool:
        """Returns whether this is news."""
        digests = self._digests[file].setdefault(name, set())
        is_news = digest not in digests
        digests.add(digest)
        return is_news

    def code(self) -> list[Code]:
        """Each kernel file's record, in the order in which they are loaded."""
        return [self._settled(EVERY_FILE) | self._settled(file) for file in self.files]

    def _settled(self, file: str) -> Code:
        code = {}
        for name, digests in sorted(self._digests[file].items()):
            if MADE in digests:
                code[name] = MADE
            elif len(digests) > 1:
                raise UsageError(f"the {name} changed during the run, or differs between its workers; start it again")
            else:
                (code[name],) = digests
        return code


class CodeLog(CodeRecord):
    """A record that this machine's workers append to, through a file that outlives their crashes."""

    def __init__(self, files: Sequence[str]) -> None:
        super().__init__(files)
        descriptor, self.path = tempfile.mkstemp(prefix="kernelmark-")
        os.close(descriptor)
        weakref.finalize(self, _remove, self.path)
        self._position = 0

    def code(self) -> list[Code]:
        with open(self.path, "rb") as log:
            log.seek(self._position)
            lines = log.read().split(b"\n")[:-1]  # the last may be unfinished
        for line in lines:
            self._position += len(line) + 1
            self.add(*json.loads(line))
        return super().code()


def _remove(path: str) -> None:
    if os.path.exists(path):
        os.remove(path)


def unlike_own(file: str, code: Code) -> list[str]:
    """The names in another machine's record for which the user has another version, beside the file or at hand."""
    names = []
    for name, digest in code.items():
        is_machines_own = name.startswith(("file /", "file ~"))
        if name == KERNEL_FILE or digest == MADE or is_machines_own:
            continue
        here = used_code.digest_of_file(used_code.find(name, file, [os.path.dirname(file), os.getcwd()]))
        if here not in (digest, ABSENT):
            names.append(name)
    return names
