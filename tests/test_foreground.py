"""`--foreground`, in a terminal of its own."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

KERNELS = """
@kernelmark.kernel("gram")
def raises(case):
    def run(x):
        width = 1000 + x.shape[1]
        return x[width]
    return run

@kernelmark.kernel("gram")
def pauses(case):
    calls = []
    def run(x):
        calls.append(x.shape)
        if len(calls) == 1:
            breakpoint()
        return x @ x.T
    return run
"""


def in_terminal(typed, *arguments):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "kernelmark", "run", "gram", "--set=rows=8", "--set=cols=8", "--foreground"]
    with subprocess.Popen([*command, *arguments], stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown, lines = b"", iter(typed)
        with suppress(OSError):  # Linux raises it at the end
            while chunk := os.read(ours, 4096):
                prompts, shown = shown.count(b"(Pdb)"), shown + chunk
                if shown.count(b"(Pdb)") > prompts:
                    os.write(ours, next(lines, "q").encode() + b"\n")
    os.close(ours)
    return process.returncode, shown.decode()


def test_a_breakpoint_and_an_exception_both_reach_the_debugger(kernels):
    typed = ["p width + 1", "c", "p calls", "c"]
    status, shown = in_terminal(typed, "--load", kernels(KERNELS), "--kernel=raises", "--kernel=pauses")
    assert status == 1
    assert shown.count("(Pdb)") == 4
    assert "1009" in shown
    assert "[(8, 8)]" in shown
    assert "checked" in shown
    assert not Path("reports").exists()


def test_quitting_at_a_breakpoint_ends_the_run(kernels):
    status, shown = in_terminal(["q"], "--load", kernels(KERNELS), "--kernel=pauses", "--kernel=raises")
    assert status == 1
    assert "IndexError" not in shown
    assert "BdbQuit" not in shown


def test_the_backend_s_environment_is_set_before_it_opens(kernels, tmp_path):
    script = """
import dataclasses, kernelmark.backend as backend
from kernelmark.cli import main
real = backend.find_ecosystem
backend.find_ecosystem = lambda name: dataclasses.replace(real(name), environment={"FORCED": "by the backend"})
main()
"""
    file = kernels('sys.exit(os.environ["FORCED"])')
    command = [sys.executable, "-c", script, "run", "--foreground", "--load", file]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"FORCED": "by the user"})
    assert "by the backend" in done.stderr
