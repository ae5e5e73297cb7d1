"""From a message to its reply: run the command, and turn whatever it raises into a fault or a usage error."""

from dataclasses import replace
from time import perf_counter
from typing import Any

from kernelmark.backend import Backend
from kernelmark.errors import Unjudgeable, Unsupported, UsageError, WrongStructure
from kernelmark.measure.diagnosis import Diagnosis
from kernelmark.run import wire
from kernelmark.run.marker import NOBODY
from kernelmark.run.protocol import Commands, Fault, Reply
from kernelmark.run.worker import stacks, user_code
from kernelmark.run.worker.server import Server
from kernelmark.workloads import Gram

_OUT_OF_STEP = "the hosts are out of step; start the command on all again, with --resume"


def answer(server: Server, line: str) -> str:
    start = perf_counter()
    command, arguments = wire.read_message(line)
    server.marker.set(NOBODY)
    # A worker's death is the one event that hosts can't agree on, so it can put their supervisors out of step.
    if command not in ("open", "agree") and server.backend.agree(line) != line:
        return wire.write_reply(Reply(usage_error=_OUT_OF_STEP))

    try:
        reply = Reply(value=_run(server, command, arguments))
    except Exception as error:
        reply = _failure(server, command, error)
    server.marker.set(NOBODY)

    text = wire.write_reply(replace(reply, seconds=perf_counter() - start))
    hosts_can_talk = command != "open" and not reply.device_broken
    return server.backend.agree(text) if hosts_can_talk else text


def _run(server: Commands, command: str, arguments: list[Any]) -> Any:
    return getattr(server, command)(*arguments)


def _failure(server: Server, command: str, error: Exception) -> Reply:
    if isinstance(error, UsageError) and command in ("open", "space"):
        return Reply(usage_error=str(error))
    if command == "open":
        return Reply(usage_error=user_code.describe(error))
    if isinstance(error, Fault):
        return Reply(fault=error)

    server.last_error = error
    if isinstance(error, Unjudgeable):
        return Reply(fault=_fault_of_the_reference(error))

    slot = server.marker.slot
    if isinstance(error, Unsupported):
        return Reply(fault=Fault("unsupported", str(error), slot, certain=True))
    if isinstance(error, WrongStructure):
        return Reply(fault=Fault("wrong", str(error), slot, certain=True))
    fault = Fault("error", user_code.describe(error), slot, diagnosis=Diagnosis(stack=stacks.of_exception(error)))
    if server.backend.is_out_of_memory(error):
        return Reply(fault=replace(fault, status="oom", certain=not server.has_case))
    return Reply(fault=fault, device_broken=not _responds(server.backend))


def _fault_of_the_reference(error: Unjudgeable) -> Fault:
    fault = Fault(error.status, str(error), certain=True)
    if cause := error.__cause__:
        fault.message += f". It raised {user_code.describe(cause)}"
        fault.diagnosis = Diagnosis(stack=stacks.of_exception(cause))
    return fault


def _responds(backend: Backend) -> bool:
    """Whether the device still works. After some errors, such as CUDA's illegal address, it never will."""
    try:
        backend.download(backend.upload(Gram(rows=1, cols=4).inputs(0)[0]))
    except Exception:
        return False
    return True
