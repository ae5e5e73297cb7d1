"""How much of the host's memory a worker may use."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def _free_percent_on_macos() -> int:
    """The kernel's own figure, which `memory_pressure` prints.

    psutil counts only free and inactive pages. macOS keeps few of those however idle it is, and makes room when asked.
    """
    return int(subprocess.check_output(["/usr/sbin/sysctl", "-n", "kern.memorystatus_level"], text=True))


def available_memory() -> int:
    """What a worker may take before the machine, or its container, runs out."""
    memory = psutil.virtual_memory()
    available = memory.available
    if sys.platform == "darwin":
        with suppress(OSError, ValueError, subprocess.CalledProcessError):
            available = max(available, memory.total * _free_percent_on_macos() // 100)
    with suppress(OSError, ValueError):  # there may be no control group, or its limit may be "max"
        group = Path("/sys/fs/cgroup")
        used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())["anon"]
        available = min(available, int((group / "memory.max").read_text()) - int(used))
    return int(0.9 * available)
