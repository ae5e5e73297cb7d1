"""Without a GPU, kernels run in Triton's interpreter, and `compile_for` builds them for real cards."""

import inspect
import os
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def compile_for():
    """`compile_for(90, function, *args)` compiles every launch that `function(*args)` would make on an H100.

    The function stands at the top level of a test file, and calls real launchers on tensors of the `meta` device.
    It runs in another process, since one that interprets can't compile. See `compiler.py` for what comes back.
    """
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, str(Path(__file__).with_name("compiler.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as compiler:

        def request(arch, function, *args):
            pickle.dump((arch, inspect.getfile(function), function.__name__, args), compiler.stdin)
            compiler.stdin.flush()
            reply = pickle.load(compiler.stdout)
            if isinstance(reply, str):
                pytest.fail(reply, pytrace=False)
            assert reply, f"{function.__name__} launched nothing"
            return [SimpleNamespace(**binary) for binary in reply]

        yield request
