"""The process behind the `compile_for` fixture: Triton's own launch path, up to the point where it needs a card.

Arguments are specialised exactly as in a launch, so what is inspected is the binary that the card would get.
"""

import os
import pickle
import re
import runpy
import subprocess
import sys
import tempfile
import traceback
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from kernelmark_cuda import launch, plans

# Multiprocessors, and the shared memory that a block may use: A100, A10, RTX 4090, H100, B200, RTX 5090.
CARDS = {
    80: (108, 166_912),
    86: (72, 101_376),
    89: (128, 101_376),
    90: (132, 232_448),
    100: (148, 232_448),
    120: (170, 101_376),
}
load = cache(runpy.run_path)


def describe(kernel, arch):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", cubin.name]
        sass = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    usage = {name: int(amount) for name, amount in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", sass)}
    return {
        "name": kernel.name,
        "registers": usage["REG"],
        "spills": usage["STACK"] + usage["LOCAL"],  # bytes a thread
        "shared": kernel.metadata.shared,
        "shared_limit": CARDS[arch][1],
        "sass": sass,
        "ttgir": kernel.asm["ttgir"],
    }


def compile_launches(arch, path, name, args):
    """Describe each distinct binary, in the order of its first launch."""
    processors, shared = CARDS[arch]
    properties = SimpleNamespace(
        major=arch // 10, minor=arch % 10, multi_processor_count=processors, shared_memory_per_block_optin=shared
    )
    driver = SimpleNamespace(
        get_current_device=lambda: arch,  # Triton keeps its binaries by device
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
    )
    triton.runtime.driver.set_active(driver)
    launch.card.cache_clear()
    plans._plans.clear()  # they were made for another card
    kernels, run = {}, triton.JITFunction.run

    def compile_only(self, *arguments, warmup, **options):
        kernel = run(self, *arguments, warmup=True, **options)
        return kernels.setdefault(kernel.hash, kernel)

    with (
        patch.object(torch.cuda, "get_device_properties", return_value=properties),
        patch.object(triton.JITFunction, "run", compile_only),
    ):
        load(path)[name](*args)
    return [describe(kernel, arch) for kernel in kernels.values()]


def serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the compiler prints must not reach the replies
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        try:
            reply = compile_launches(*request)
        except Exception:
            reply = traceback.format_exc()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve()
