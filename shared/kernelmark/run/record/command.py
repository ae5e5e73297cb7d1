"""The command that repeats one row, quoted for a POSIX shell. It holds no home path."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.request import Interpreter, Request
from kernelmark.workloads import Case
from kernelmark.workloads.parameters import spell

_OPTIONS = ("device", "timer", "cache", "timeout", "max_memory")  # those that can decide whether a kernel fails
_NOT_TEXT = ("true", "false", "none", "null")


def run_command(request: Request, case: Case, candidate: Candidate, interpreter: Interpreter) -> str:
    variables = [f"{name}={value}" for name, value in interpreter.environment.items()]
    start = ["env", *variables] if variables else []
    return _joined([*start, "kernelmark", "run", *_selection(request, case, candidate)])


def ab_command(request: Request, case: Case, candidate: Candidate, sides: Sequence[Interpreter]) -> str:
    """For a side that `run` can't stand in for, such as another interpreter, which may lack the command."""
    words = ["kernelmark", "ab", *_selection(request, case, candidate)]
    checkout = sides[0].checkout
    if checkout and checkout.commit:
        words += ["--before-ref", checkout.commit]
        for path in checkout.shared:
            words += ["--share", _path(path)]
    for name, side in zip(("before", "after"), sides, strict=True):
        if side.python != sys.executable:
            was_a_path = "/" in side.python  # and must not become a name to look up
            words += [f"--{name}", os.path.join(".", _path(side.python)) if was_a_path else side.python]
        for variable, value in side.environment.items():
            words += [f"--{name}-env", f"{variable}={value}"]
        if side.checkout and side.checkout.commit:
            words += [f"--{name}-ref", side.checkout.commit]
            for path in side.checkout.shared:
                words += ["--share", _path(path)]
    return _joined(words)


def _selection(request: Request, case: Case, candidate: Candidate) -> Iterator[str]:
    yield from (case.workload, "--backend", request.backend)
    for path in request.load:
        yield from ("--load", _path(path))
    yield from ("--kernel", candidate.kernel)
    for assignment in filter(None, case.name.split(",")):
        yield from ("--set", assignment)
    for option, value in candidate.config.items():
        yield from ("--config", config_argument(option, value))
    for name in _OPTIONS:
        value = getattr(request, name)
        if value != getattr(Request, name):
            yield from (f"--{name.replace('_', '-')}", str(value))


def config_argument(option: str, value: Any) -> str:
    """What follows `--config`."""
    return f"{option}={spell(value)}" if _is_plain(value) else f"{option}:={json.dumps(value)}"


def _is_plain(value: Any) -> bool:
    """Whether `--config KEY=VALUE` reads it back as it is."""
    if isinstance(value, str):
        return value.isidentifier() and value.lower() not in _NOT_TEXT
    if isinstance(value, list):
        return len(value) > 1 and all(_is_plain(item) and not isinstance(item, list) for item in value)
    return not isinstance(value, dict)


def _path(path: Path | str) -> str:
    """Relative to the working directory, if it lies below that."""
    given = Path(path).absolute()
    return str(given.relative_to(Path.cwd()) if given.is_relative_to(Path.cwd()) else path)


def _joined(words: Sequence[str]) -> str:
    return " ".join(map(_quoted, words)).encode(errors="backslashreplace").decode()


def _quoted(word: str) -> str:
    home = Path.home()
    parts = re.split(rf"(?<![\w/.-]){re.escape(str(home))}(?![\w.-])", word) if len(home.parts) > 1 else [word]
    if len(parts) == 1:
        return shlex.quote(word)
    return '"$HOME"'.join(part and shlex.quote(part) for part in parts)
