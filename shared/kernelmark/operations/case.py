"""A case of a user's operation. It is a `Case` like ours, so it gets every check and every command."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import ClassVar

from kernelmark.backend import Backend, Binder
from kernelmark.errors import Unjudgeable, beyond_memory
from kernelmark.operations.evaluation import SMALLER
from kernelmark.operations.limits import least_limit
from kernelmark.operations.operation import Operation
from kernelmark.operations.study import Study
from kernelmark.registry import Plan
from kernelmark.workloads.case import Cost
from kernelmark.workloads.described import DescribedCase
from kernelmark.workloads.draws import Draw, ExposingDraw
from kernelmark.workloads.precision import ITEM_SIZE
from kernelmark.workloads.reference import Reference
from kernelmark.workloads.tensor import Tensor

_BYTES_FOR_EACH_VALUE = 48  # of an input: six draws in float32, one in float64, and the copies on their way there


@dataclass(frozen=True, kw_only=True)
class ReferenceCase(DescribedCase):
    """A subclass gives the `operation`. Nothing runs until the case is first asked for its limit or its inputs."""

    backend: ClassVar[Backend]  # the one that the kernels run on

    @abstractmethod
    def make_operation(self) -> Operation: ...

    @staticmethod
    def enter_file() -> None:
        """Let the reference import its own file's neighbours, and not those of the kernel that ran last."""

    def require_memory(self, values: int) -> None:
        """Refuse inputs of so many values, before any is made, if they can't be checked in the host's memory."""
        needed, available = _BYTES_FOR_EACH_VALUE * values, self.backend.host_memory
        if available and needed > available:
            raise Unjudgeable("oom", f"a reference in float64 {beyond_memory(needed, available)}; {SMALLER}")

    @cached_property
    def study(self) -> Study:
        self.enter_file()
        return Study(self.make_operation(), self.dtype, self.seed, self.backward)

    def limit(self, precision: str) -> float:
        """The least. Each output has a limit of its own on each draw."""
        return least_limit(precision, self.study.terms)

    @property
    def output_shape(self) -> tuple[int, ...]:
        """Of the first output."""
        return self.study.forward_outputs[0].values.shape

    def exposing_draws(self) -> Sequence[ExposingDraw]:
        return self.study.exposing_draws

    def inputs(self, draw: Draw) -> tuple[Tensor, ...]:
        self.enter_file()
        return self.study.answer(draw).tensors

    def oracle(self, inputs: Sequence[Tensor]) -> list[Reference]:
        return [expectation.reference for expectation in self.study.answer(inputs[0].draw).expectations]

    @cached_property
    def written_inputs(self) -> Sequence[int]:
        operation, evaluator = self.study.operation, self.study.evaluator
        places = evaluator.written
        if operation.written_cotangents:
            places.update(range(len(operation.arguments), len(self.inputs(0))))
        return sorted(places)

    @property
    def constant_outputs(self) -> Sequence[int]:
        return self.study.constant_outputs

    def binder(self, plan: Plan, backend: Backend) -> Binder:
        return self.study.evaluator.binder(plan, self.study.operation.backend)

    def cost(self) -> Cost:
        """Only the user can say what no algorithm does without. A gather, for one, reads little of its input."""
        return Cost(self.flops() or None, self.bytes(), fewest_flops=self.study.operation.flops or 0, fewest_bytes=0)

    def flops(self) -> int:
        """The user's count, which is of the forward pass, or else the framework's; 0 where there is neither."""
        operation = self.study.operation
        if operation.flops is not None and not self.backward:
            return operation.flops
        bind = self.binder(Plan(operation.reference), operation.backend)
        return operation.backend.count_flops(bind, self.inputs(0)) or 0

    def bytes(self) -> int:
        """Every input is read and every output written, once."""
        outputs = zip(self.oracle(self.inputs(0)), self.study.labels, strict=True)
        written = sum(prod(reference.shape) * ITEM_SIZE[label.dtype] for reference, label in outputs)
        return sum(tensor.nbytes for tensor in self.inputs(0)) + written
