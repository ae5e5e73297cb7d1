"""A KernelBench problem as a workload, and a solution as its kernel. Each file runs anew for each case's sizes."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar
from zlib import crc32

import torch
from numpy.typing import NDArray

from kernelmark.backend import Backend
from kernelmark.backends.torch.device import Torch
from kernelmark.errors import Unjudgeable, UsageError
from kernelmark.operations import kernelbench_files
from kernelmark.operations.case import ReferenceCase
from kernelmark.operations.given import Example, parameter_names
from kernelmark.operations.nesting import leaves, map_leaves
from kernelmark.operations.operation import Operation, Seed
from kernelmark.registry import Kernel
from kernelmark.workloads.described import ParameterInfo, WorkloadInfo, case_class, is_free_name

# Runs a file that was loaded, given its path and a function that may change its syntax tree first.
RunFile = Callable[[str, Callable[[ast.Module], ast.Module]], ModuleType]


@contextmanager
def _seeded(seed: Any) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(crc32(repr(seed).encode()))
        yield


@dataclass(frozen=True, kw_only=True)
class Problem(ReferenceCase):
    backend: ClassVar[Torch]
    problem_path: ClassVar[str]
    run_file: ClassVar[RunFile]

    def with_sizes(self, path: str) -> ModuleType:
        chosen = {parameter.name: getattr(self, parameter.name) for parameter in self.info.parameters}
        return type(self).run_file(path, lambda tree: kernelbench_files.with_sizes(tree, chosen))

    @cached_property
    def problem_module(self) -> ModuleType:
        return self.with_sizes(self.problem_path)

    def _moved(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        dtype = getattr(torch, self.dtype) if value.is_floating_point() else None
        return value.to(self.backend.torch_device, dtype)

    def build(self, model_class: Any) -> Any:
        """As KernelBench builds both models: from one seed, and left in training mode."""
        with _seeded(self.seed):
            arguments = self.problem_module.get_init_inputs()
        with _seeded(self.seed):
            model = model_class(*arguments)
        return model.to(self.backend.torch_device, getattr(torch, self.dtype))

    @cached_property
    def reference_model(self) -> Any:
        return self.build(self.problem_module.Model)

    def _example(self, seed: Seed) -> Example:
        with _seeded(seed):
            arguments = map_leaves(self._moved, list(self.problem_module.get_inputs()))
        return Example(arguments, parameter_names(self.reference_model, len(arguments)), self.backend)

    def _count_values(self) -> int:
        """Those of the inputs and the weights, without making any."""
        module = self.problem_module
        try:
            with torch.device("meta"):
                arrays = [*leaves(list(module.get_inputs())), *module.Model(*module.get_init_inputs()).parameters()]
        except Exception:  # some need real values, and the worker's memory limit still guards them
            return 0
        return sum(array.numel() for array in arrays if isinstance(array, torch.Tensor))

    def make_operation(self) -> Operation:
        try:
            self.require_memory(self._count_values())
            first = self._example((self.seed, 0))
        except Unjudgeable:
            raise
        except Exception as error:
            raise Unjudgeable("error", f"{Path(self.problem_path).name} fails at these sizes") from error

        def values(seed: Seed) -> list[NDArray[Any]]:
            return first.values if seed == (self.seed, 0) else self._example(seed).values

        return Operation(
            reference=self.runnable(self.reference_model),
            backend=self.backend,
            arguments=first.arguments(),
            values=values,
            assemble=first.assemble,
        )

    def runnable(self, model: Any) -> Callable[..., Any]:
        return model if self.backward else torch.no_grad()(model)


def problem_workload(
    path: str, source: str, backend: Backend, run_file: RunFile, enter_file: Callable[[], None]
) -> type[Problem]:
    try:
        sizes = kernelbench_files.sizes(ast.parse(source, path))
    except SyntaxError as error:
        raise UsageError(f"can't load {Path(path).name}: {error}") from error
    parameters = [
        ParameterInfo(name=name, default=default, about="a size in the file", any_sign=True)
        for name, default in sizes.items()
        if is_free_name(name, Problem)
    ]
    info = WorkloadInfo(name=Path(path).stem, formula="a KernelBench problem", parameters=parameters)
    return case_class(
        info,
        Problem,
        backend=backend,
        problem_path=path,
        run_file=staticmethod(run_file),
        enter_file=staticmethod(enter_file),
    )


def reference_kernel(workload: str, backend_name: str) -> Kernel:
    def set_up(case: Problem) -> Any:
        return case.runnable(case.build(case.problem_module.Model))

    return Kernel(name="reference", workload=workload, backend=backend_name, set_up=set_up, baseline=True)


def solution_kernel(path: str, workload: str, backend_name: str) -> Kernel:
    def set_up(case: Problem) -> Any:
        """The file runs only now, so that a failure to compile, a crash or a hang is this kernel's alone."""
        model = case.build(case.with_sizes(path).ModelNew)
        _copy_weights(case.reference_model, model)
        return case.runnable(model)

    return Kernel(name=Path(path).stem, workload=workload, backend=backend_name, set_up=set_up)


def _copy_weights(reference: Any, model: Any) -> None:
    """The shared seed gives both the same weights only if both draw them in the same order."""
    own = dict(model.named_parameters())
    with torch.no_grad():
        for name, weight in reference.named_parameters():
            if name in own and own[name].shape == weight.shape:
                own[name].copy_(weight)
