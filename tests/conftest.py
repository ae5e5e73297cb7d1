import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # tests run side by side

import pytest
from hypothesis import settings

from kernelmark.backend import Settings
from kernelmark.backends.numpy.device import NumPy
from kernelmark.registry import Kernel
from kernelmark.run.bench import Bench
from kernelmark.run.protocol import MARKER_SIZE, Fault, Marker

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Results and saved configurations go under the working directory."""
    monkeypatch.chdir(tmp_path)
    for name in ("KERNELMARK_TUNED", "KERNELMARK_BACKEND"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[1]


@pytest.fixture
def cli():
    """Run the command line, require its exit status, and parse what it prints under `--format json`."""

    def run(*arguments, status=0):
        command = [sys.executable, "-m", "kernelmark", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=200)
        assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
        done.rows = json.loads(done.stdout) if "json" in arguments and status != 2 else None
        return done

    return run


@pytest.fixture
def kernels():
    """Write a kernel file."""

    def write(source, name="mine.py"):
        Path(name).write_text("import os, sys, time\nimport numpy as np\nimport kernelmark\n" + textwrap.dedent(source))
        return name

    return write


@pytest.fixture(scope="session")
def problems():
    """Both checks of some set-ups on one case, in this process, which is quick enough for thousands."""
    backend = NumPy(Settings())
    with tempfile.TemporaryFile() as file:
        file.truncate(MARKER_SIZE)
        marker = Marker(file.fileno())

    def check(case, *set_ups, timed=False):
        bench, found = Bench(backend, marker, case), []
        hooks = dict.fromkeys(("default", "illegal", "known_fault"))
        for slot, set_up in enumerate(set_ups):
            kernel = Kernel(name="", workload="", backend="", set_up=set_up, space={}, baseline=False, **hooks)
            found.append(bench.check(slot, kernel, {}, timed)["problem"])
        for slot in range(len(set_ups)):
            try:
                if not found[slot]:
                    bench.recheck(slot, None)
            except Fault as fault:
                found[slot] = fault.message
        return found

    return check
