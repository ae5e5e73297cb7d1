"""The two sides of `ab --before-ref`: a temporary copy of a git revision, and the working tree."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from kernelmark.errors import UsageError
from kernelmark.run.checkout import ELSEWHERE, INSTALLED, LEAKED, Checkout
from kernelmark.run.control import git
from kernelmark.run.control.scratch import scratch_folder
from kernelmark.run.request import Request


@dataclass(frozen=True)
class Revision:
    ref: str
    checkout: Checkout
    lacking: dict[Path, str]  # the files whose old contents this clone lacks, each with the reason

    @property
    def working_tree(self) -> Checkout:
        return replace(self.checkout, folder=self.checkout.tree, commit=None, shared=())

    def in_copy(self, path: Path | str) -> Path:
        """A path outside the repository stands for itself."""
        tree, absolute = self.checkout.tree, Path(os.path.abspath(path))
        for spelling in (absolute, absolute.resolve()):
            if spelling.is_relative_to(tree):
                return self.checkout.folder / spelling.relative_to(tree)
        return absolute

    def sources(self, request: Request) -> dict[str, str]:
        """The kernel files that the revision has."""
        paths = map(self.in_copy, request.load)
        return dict(replace(request, load=[path for path in paths if path.is_file() or any(path.glob("*.py"))]).sources)

    def notes_on_files(self, request: Request) -> Iterator[str]:
        old = set(self.sources(request))
        new = {str(self.in_copy(path).resolve()): path for path in request.sources}
        for path in request.load:
            if not self.in_copy(path).is_relative_to(self.checkout.folder):
                yield f"{path} lies outside the repository, so both sides load it as it is now."
        for path in sorted(new.keys() - old):
            name = os.path.relpath(new[path])
            yield f"The file {name} is new since {self.ref}. To run it on the old code too, pass --share {name}."
        for path in sorted(old - new.keys()):
            yield f"The file {os.path.relpath(path, self.in_copy('.'))} is gone since {self.ref}."

    def require_own_code(self, before_failed: bool) -> None:
        """Raise the first of the workers' reports that makes the comparison unsound."""
        for line in dict.fromkeys(Path(self.checkout.reports).read_text().splitlines()):
            kind, path = json.loads(line)
            if problem := self._problem(kind, Path(path), before_failed):
                raise UsageError(problem)

    def _problem(self, kind: str, path: Path, before_failed: bool) -> str | None:
        name = os.path.relpath(path)
        if kind == INSTALLED:
            return (
                f"both sides would run {path}, which was installed from this repository; "
                "install it in editable mode, or give each side its own build with --before and --after"
            )
        if kind == ELSEWHERE:
            return f"both sides would run {path}, from another checkout; install this one in editable mode"
        if kind == LEAKED:
            return f"the `before` side would use the working tree's {name}, which is not as it is in {self.ref}"
        if path in self.lacking:
            return f"the `before` side needs {name}, but {self.lacking[path]}"
        # Old code may rightly do without a file that is new. One that is built would have been there for it too.
        if before_failed or path.name.endswith(tuple(EXTENSION_SUFFIXES)) or git.is_ignored(path):
            return (
                f"the `before` side needs {name}, which {self.ref} doesn't hold; "
                f"if both sides may use the working tree's, pass --share {name}"
            )
        return None


@contextmanager
def checked_out(ref: str, shared: Sequence[Path | str] = (), own_packages: bool = False) -> Iterator[Revision]:
    tree = git.top_of_working_tree()
    commit = git.commit_of(tree, ref)
    with scratch_folder() as scratch:
        copy, reports = scratch / "copy" / tree.name, scratch / "reports"
        reports.touch()
        checkout = Checkout(
            tree=str(tree),
            folder=str(copy),
            reports=str(reports),
            commit=commit,
            shared=tuple(map(str, shared)),
            own_packages=own_packages,
        )
        revision = Revision(ref, checkout, git.write_revision(tree, commit, copy, tree))
        for path in shared:
            _share(revision, Path(path))
        _mend_links(revision)
        revision.in_copy(".").mkdir(parents=True, exist_ok=True)  # the working directory may be new
        yield revision


def _share(revision: Revision, path: Path) -> None:
    target = revision.in_copy(path)
    if not path.exists() or Path(revision.checkout.folder) not in target.parents:
        raise UsageError(f"--share takes a file or folder inside the repository, and {path} is none")
    if not target.parent.resolve().is_relative_to(revision.checkout.folder):
        raise UsageError(f"--share can't take {path}, which lies behind a symbolic link in {revision.ref}")
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    else:
        target.unlink(missing_ok=True)
    if path.is_dir():
        shutil.copytree(path, target, symlinks=True)
    else:
        shutil.copy2(path, target)


def _mend_links(revision: Revision) -> None:
    """A link into the repository must stay within the copy, and one that leaves it must lead where it did."""
    tree, copy = Path(revision.checkout.tree), Path(revision.checkout.folder)
    for folder, folders, files in os.walk(copy):
        for link in filter(Path.is_symlink, (Path(folder, name) for name in folders + files)):
            destination = tree / link.parent.relative_to(copy) / link.readlink()
            link.unlink()
            link.symlink_to(revision.in_copy(destination))
