"""Read a git repository. Nothing here writes to one, or takes one of its locks."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from kernelmark.errors import UsageError
from kernelmark.run.used_code import digest_of_file

_LINK, _SUBMODULE, _EXECUTABLE = "120000", "160000", "100755"  # modes in a git tree
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")
# A git hook runs with these set, and they would make every submodule look like the repository around it.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}


def _run(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", *arguments], cwd=folder, env=_environment(), capture_output=True)
    except OSError as error:
        raise UsageError(f"--before-ref can't run git: {error.strerror}") from error


def _output(folder: Path, *arguments: str) -> str:
    done = _run(folder, *arguments)
    if done.returncode:
        cause = os.fsdecode(done.stderr).partition("\n")[0].removeprefix("fatal: ")
        raise UsageError(f"--before-ref can't read the repository: {cause}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def top_of_working_tree() -> Path:
    return Path(_output(Path.cwd(), "rev-parse", "--show-toplevel")).resolve()


def _find_commit(repository: Path, ref: str) -> str | None:
    done = _run(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    return done.stdout.decode().strip() if done.returncode == 0 else None


def commit_of(repository: Path, ref: str) -> str:
    if commit := _find_commit(repository, ref):
        return commit
    if _output(repository, "rev-parse", "--is-shallow-repository") == "true":
        raise UsageError(f"this shallow clone lacks the revision {ref}; fetch it, or check out with fetch-depth: 0")
    raise UsageError(f"git knows no revision {ref!r}; check its name, or fetch it")


def is_ignored(file: Path) -> bool:
    return _run(file.parent, "check-ignore", "--quiet", "--", f"./{file.name}").returncode == 0


def _entries(repository: Path, commit: str) -> Iterator[tuple[str, str, str]]:
    """The mode, object and path of each file."""
    for entry in filter(None, _output(repository, "ls-tree", "-r", "-z", "--full-tree", commit).split("\0")):
        facts, _, path = entry.partition("\t")
        mode, _, name = facts.split()
        if ".." in Path(path).parts or Path(path).is_absolute():
            raise UsageError(f"the revision has a file outside its repository: {path}")
        yield mode, name, path


def write_revision(repository: Path, commit: str, copy: Path, tree: Path) -> dict[Path, str]:
    """Write a commit's files to `copy`, with its submodules'. `tree` is where the working tree has the same files.

    `git archive` would leave out submodules and what is marked `export-ignore`, and `git worktree` changes the
    repository. Returns the paths in `tree` whose old contents this clone lacks, each with the reason.
    """
    lacking: dict[Path, str] = {}
    links: dict[str, str] = {}
    git_folder = repository / _output(repository, "rev-parse", "--git-common-dir")
    copy.mkdir(parents=True, exist_ok=True)
    command, pipe = ["git", "cat-file", "--batch"], subprocess.PIPE
    with subprocess.Popen(command, cwd=repository, env=_environment(), stdin=pipe, stdout=pipe) as objects:
        for mode, name, path in _entries(repository, commit):
            target = copy / path
            target.parent.mkdir(parents=True, exist_ok=True)
            if mode == _SUBMODULE:
                lacking |= _write_submodule([tree / path, git_folder / "modules" / path], name, target, tree / path)
                continue
            contents = _read_object(objects, name, path)
            if mode == _LINK:
                links[path] = os.fsdecode(contents)
            elif pointer := _LFS_POINTER.match(contents):
                if not _write_lfs_file(git_folder, pointer[1].decode(), contents, target, tree / path):
                    lacking[tree / path] = f"Git LFS hasn't fetched its contents; run `git lfs fetch origin {commit}`"
            else:
                target.write_bytes(contents)
            if mode == _EXECUTABLE and target.exists():
                target.chmod(0o755)
    for path, destination in links.items():  # last, so that no file is written through one
        (copy / path).symlink_to(destination)
    return lacking


def _read_object(objects: subprocess.Popen[bytes], name: str, path: str) -> bytes:
    assert objects.stdin
    assert objects.stdout
    objects.stdin.write(f"{name}\n".encode())
    objects.stdin.flush()
    header = objects.stdout.readline().split()
    if header[1:2] != [b"blob"]:
        raise UsageError(f"this clone lacks the revision's {path}; fetch it")
    contents = objects.stdout.read(int(header[2]))
    objects.stdout.readline()
    return contents


def _write_submodule(places: list[Path], commit: str, copy: Path, tree: Path) -> dict[Path, str]:
    """One that the working tree has since removed is still in git's own folder."""
    for repository in places:
        if repository.is_dir() and _find_commit(repository, commit):
            return write_revision(repository, commit, copy, tree)
    if (tree / ".git").exists():
        raise UsageError(f"the submodule {os.path.relpath(tree)} lacks the revision's commit {commit}; fetch it there")
    copy.mkdir()  # it is not checked out in the working tree either
    return {}


def _write_lfs_file(git_folder: Path, digest: str, pointer: bytes, target: Path, in_tree: Path) -> bool:
    """Returns whether the contents are on this machine."""
    if in_tree.is_file() and in_tree.stat().st_size == len(pointer) and in_tree.read_bytes() == pointer:
        target.write_bytes(pointer)  # the working tree has no more than that
        return True
    for source in (git_folder / "lfs" / "objects" / digest[:2] / digest[2:4] / digest, in_tree):
        if digest.startswith(digest_of_file(str(source))):
            shutil.copyfile(source, target)
            return True
    return False
