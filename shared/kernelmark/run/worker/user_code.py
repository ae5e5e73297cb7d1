"""Run the user's kernel files, and say where their exceptions came from."""

import hashlib
import linecache
import sys
import traceback
from pathlib import Path
from types import ModuleType

from kernelmark.errors import UsageError

_loaded: set[str] = set()


def load(path: str, source: str) -> None:
    """The source comes from the supervisor, so that every worker of a run sees the same, whatever is edited."""
    _loaded.add(path)
    module = ModuleType(f"kernelmark_user_{len(_loaded)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    sys.path.append(str(Path(path).parent))
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)  # Triton reads it
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise UsageError(f"can't load {Path(path).name}: {describe(error)}") from error


def neighbours_digest() -> str:
    """Of the modules that the kernel files have imported from their own folders."""
    folders = {Path(path).parent for path in _loaded}
    files = (
        {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
        if folders
        else {}
    )
    digest = hashlib.sha256()
    for name, file in sorted(files.items()):
        # A module's name gives the folder that it was found in. That leaves out an environment kept beside the file.
        if isinstance(file, str) and file not in _loaded and Path(file).is_file():
            depth = name.count(".") + (Path(file).stem == "__init__")
            if folders & {*Path(file).parents[depth : depth + 1]}:
                digest.update(Path(file).read_bytes())
    return digest.hexdigest()


def describe(error: BaseException) -> str:
    """One line, with the last place in a user's file, or else the last place of all."""
    text = f"{type(error).__name__}: {' '.join(str(error).split())}".removesuffix(": ")
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, SyntaxError) or not frames:
        return text
    frame = next((f for f in reversed(frames) if f.filename in _loaded), frames[-1])
    return f"{text} ({Path(frame.filename).name}:{frame.lineno})"
