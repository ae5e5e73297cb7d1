"""Which copy of the user's repository a worker runs, and how it reports what that copy could not give it."""

from dataclasses import dataclass

CHECKOUT = "KERNELMARK_CHECKOUT"  # an environment variable that gives a worker its `Checkout`, as JSON

# A worker reports each of these with a path.
ABSENT = "absent"  # the code asked for a file that only the working tree has
ELSEWHERE = "elsewhere"  # it imported a file from another checkout of the repository
INSTALLED = "installed"  # it imported a file that was installed from the repository, and so belongs to neither side
LEAKED = "leaked"  # it reached for the working tree's version of a file


@dataclass(frozen=True, kw_only=True)
class Checkout:
    """One side's files. Every path is absolute, with no symbolic link in it."""

    tree: str  # the top of the working tree
    folder: str  # the top of this side's files: a copy of a revision, or else the working tree itself
    reports: str  # the file that the worker appends its reports to, one line of JSON each
    commit: str | None = None  # of the revision
    shared: tuple[str, ...] = ()  # what the copy takes from the working tree, as the user named it
    own_packages: bool = False  # whether the user gave this side other installed packages than the other has

    @property
    def is_copy(self) -> bool:
        return self.folder != self.tree
