import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # tests run side by side

import pytest
from hypothesis import settings
from simulated_machine import Machine

from kernelmark.backend import Settings
from kernelmark.backends.numpy.device import NumPy
from kernelmark.registry import Kernel
from kernelmark.run.marker import Marker
from kernelmark.run.protocol import Fault
from kernelmark.run.worker.active_case import ActiveCase
from kernelmark.run.worker.checking import check_new_inputs, first_check

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Results and saved configurations go under the working directory."""
    monkeypatch.chdir(tmp_path)
    for name in ("KERNELMARK_TUNED", "KERNELMARK_BACKEND"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def _every_stored_sweep_is_indexed(monkeypatch):
    """The usual time limit would leave some out on a busy machine."""
    monkeypatch.setattr("kernelmark.tune.memory._INDEXING_S", 600)


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[1]


@pytest.fixture
def cli():
    """Run the command line, require its exit status, and parse what it prints under `--format json`."""

    def run(*arguments, status=0):
        command = [sys.executable, "-m", "kernelmark", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
        done.rows = json.loads(done.stdout) if "json" in arguments and status != 2 else None
        return done

    return run


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
def kernels():
    """Write a kernel file."""

    def write(source, name="mine.py"):
        Path(name).write_text("import os, sys, time\nimport numpy as np\nimport kernelmark\n" + textwrap.dedent(source))
        return name

    return write


@pytest.fixture
def pausing_kernels(kernels):
    """Write a kernel file in which `pause(ms)` takes just that long, however busy the machine."""
    start = Path(__file__).with_name("simulated_pause.py").read_text()
    return lambda source: kernels(start + textwrap.dedent(source))


@pytest.fixture(scope="session")
def problems():
    """Both checks of some set-ups on one case, in this process, which is quick enough for thousands."""
    backend = NumPy(Settings())

    def check(case, *set_ups, timed=False):
        active, found = ActiveCase(backend, Marker(), case), []
        for slot, set_up in enumerate(set_ups):
            kernel = Kernel(name="", workload="", backend="", set_up=set_up)
            found.append(first_check(active, slot, kernel, {}, timed).parity.problem)
        for slot in range(len(set_ups)):
            try:
                if not found[slot]:
                    check_new_inputs(active, slot, None)
            except Fault as fault:
                found[slot] = fault.message
        return found

    return check
