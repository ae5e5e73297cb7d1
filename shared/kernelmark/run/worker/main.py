"""A worker process's whole life: answer each line that arrives, until the supervisor hangs up."""

import os
import socket
import sys

from kernelmark.run.marker import Marker
from kernelmark.run.worker import stacks, user_code
from kernelmark.run.worker.answering import answer
from kernelmark.run.worker.server import Server


def serve(channel: int, marker: int, stack_file: int) -> None:
    stacks.dump_stacks_to(stack_file)
    server = Server(Marker(marker))
    connection = socket.socket(fileno=channel)
    connection.set_inheritable(False)
    status = 0
    try:
        for line in connection.makefile("r", encoding="ascii"):
            connection.sendall(answer(server, line).encode() + b"\n")
    except BaseException as error:
        print(user_code.describe(error), file=sys.stderr, flush=True)
        stacks.dump_exception(error, stack_file)
        status = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1
    if not server.closed:
        os._exit(status)  # a kernel's leftover threads must not keep the process alive
