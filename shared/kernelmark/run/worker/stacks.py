"""Python stacks, cut down to the user's own frames: an exception's, and the one that `faulthandler` dumps."""

import faulthandler
import linecache
import os
import re
import signal
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kernelmark.run.worker.neighbours import is_installed

DUMP_SIGNAL = signal.SIGUSR2  # asks a worker for its stack

_OURS = os.path.join(Path(__file__).parents[2], "")
_HARNESS = os.path.join(Path(__file__).parents[1], "")
_MOST_FRAMES, _MOST_CAUSES, _MOST_MESSAGE_LINES = 12, 3, 30
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def is_users(self) -> bool:
        return not (self.file.startswith((_OURS, "<frozen")) or is_installed(self.file))


def dump_stacks_to(descriptor: int) -> None:
    """At a fatal signal, and on request. Both work while the interpreter is stuck in native code."""
    os.set_inheritable(descriptor, False)
    faulthandler.enable(descriptor)
    faulthandler.register(DUMP_SIGNAL, descriptor)


def dump_exception(error: BaseException, descriptor: int) -> None:
    """In `faulthandler`'s format, for an exception that ends the worker, such as `SystemExit`."""
    lines = [f'  File "{file}", line {line} in {function}\n' for file, line, function in reversed(_frames(error))]
    os.write(descriptor, "".join(lines).encode("ascii", "backslashreplace"))


def _frames(error: BaseException) -> list[Frame]:
    steps = traceback.walk_tb(error.__traceback__)
    return [Frame(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in steps]


def of_exception(error: BaseException) -> list[str]:
    """With the exceptions that led to it first, as Python has them."""
    chain = [error]
    while len(chain) < _MOST_CAUSES:
        last = chain[-1]
        earlier = last.__cause__ or (None if last.__suppress_context__ else last.__context__)
        if earlier is None:
            break
        chain.append(earlier)

    lines: list[str] = []
    for link in reversed(chain):
        lines.append("That led to:" if lines else "Traceback (most recent call last):")
        message = "".join(traceback.format_exception_only(link)).splitlines()
        lines += _formatted(_frames(link), {}) + _shortened(message, _MOST_MESSAGE_LINES, "lines")
    return lines


def of_dump(dump: str, sources: Mapping[str, str]) -> list[str]:
    """The thread that was in the user's code, or else the main one, which comes last. `sources` holds files' texts."""
    threads: list[tuple[bool, bool, int, list[Frame]]] = []
    for block in dump.split("\n\n"):
        found = reversed(_DUMPED_FRAME.findall(block))
        if frames := [Frame(_unescaped(file), int(line), _unescaped(name)) for file, line, name in found]:
            threads.append((any(frame.is_users for frame in frames), "Current thread" in block, len(threads), frames))
    if not threads:
        return []
    return ["Python's stack (most recent call last):", *_formatted(max(threads)[-1], sources)]


def _unescaped(text: str) -> str:
    """`faulthandler` writes only ASCII."""
    return re.sub(r"\\(x[\da-f]{2}|u[\da-f]{4}|U[\da-f]{8})", lambda found: chr(int(found[1][1:], 16)), text)


def _formatted(frames: Sequence[Frame], sources: Mapping[str, str]) -> list[str]:
    """The user's frames and the innermost. Where none is the user's, all that lie beyond the worker's own."""
    shown = [frame for frame in frames[:-1] if frame.is_users] + list(frames[-1:])
    if not any(frame.is_users for frame in shown):
        start = max((place + 1 for place, frame in enumerate(frames) if frame.file.startswith(_HARNESS)), default=0)
        shown = list(frames[start:]) or shown
    entries = _shortened([_entry(frame, sources) for frame in shown], _MOST_FRAMES, "frames")
    return [line for entry in entries for line in entry.splitlines()]


def _entry(frame: Frame, sources: Mapping[str, str]) -> str:
    if frame.file in sources:
        source = "".join(sources[frame.file].split("\n")[frame.line - 1 : frame.line])
    else:
        source = linecache.getline(frame.file, frame.line)
    file = frame.file if frame.is_users else os.path.join(*Path(frame.file).parts[-3:])
    return f'  File "{file}", line {frame.line}, in {frame.function}\n    {source.strip()}'.rstrip()


def _shortened(items: list[str], most: int, noun: str) -> list[str]:
    if len(items) <= most:
        return items
    half = most // 2
    return [*items[:half], f"  … {len(items) - 2 * half:,} more {noun} …", *items[-half:]]
