"""Whether Triton can work on a real card. It first builds its launcher, which needs a C compiler and `Python.h`."""

import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kernelmark.errors import Unsupported

DECLINED = "Triton can't run on this machine; `kernelmark doctor` says what it needs"


class _DecliningDriver:
    """Takes the place of Triton's driver, so that anyone's launch is `unsupported`, and the build isn't tried again."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Unsupported(DECLINED)


def start_triton() -> str | None:
    """Build Triton's launcher now. If that fails, return what it needs, and decline every launch from here on."""
    if not find_spec("triton"):
        return "Triton is not installed (on Linux, `pip install triton`)"
    from triton.runtime import driver

    try:
        driver.active.get_current_target()
    except Exception as error:
        driver.set_active(_DecliningDriver())
        return f"Triton can't build its launcher: {_what_is_missing(error)}"
    return None


def _what_is_missing(error: Exception) -> str:
    chosen = os.environ.get("CC")
    if chosen and not shutil.which(chosen):
        return f"CC names {chosen}, which is no program"
    missing = []
    if not (chosen or shutil.which("gcc") or shutil.which("clang")):
        missing.append("a C compiler (install gcc, or set CC)")
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        missing.append(f"Python.h (on Debian and Ubuntu, install python{sysconfig.get_python_version()}-dev)")
    if missing:
        return f"it needs {' and '.join(missing)}"
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
