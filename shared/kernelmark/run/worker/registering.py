"""Load the user's files, and gather the workloads and kernels that they offer for the open backend."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from kernelmark.backend import Backend, State
from kernelmark.errors import UsageError, unknown
from kernelmark.operations import kernelbench_files
from kernelmark.operations.declared import declared_workload, reference_kernel
from kernelmark.registry import FRAMEWORKS, KERNELS, OPERATIONS, Kernel
from kernelmark.run.worker.own_state import own_state
from kernelmark.run.worker.user_code import UserCode
from kernelmark.workloads import Case


class Offer:
    """All that a worker can run: what it starts with, and what it then loads."""

    def __init__(
        self, backend: Backend, backend_name: str, workloads: dict[str, type[Case]], kernels: Iterable[Kernel]
    ) -> None:
        self._backend, self._backend_name = backend, backend_name
        self.workloads = workloads
        self.kernels: dict[tuple[str, str], Kernel] = {}  # by workload and name
        self.workload_files: dict[str, str] = {}  # the file of each of the user's own workloads
        self.kernel_files: dict[tuple[str, str], str] = {}  # and of each of the user's own kernels
        self.states: dict[str, dict[str, State]] = {}  # that each one's file left, by workload and name
        for kernel in kernels:
            if kernel.backend == backend_name:
                self.kernels[kernel.workload, kernel.name] = kernel

    def file_of(self, workload: str, kernel: str) -> str | None:
        """The user's file that holds a kernel's code. That of `reference` is its workload's."""
        return self.kernel_files.get((workload, kernel)) or self.workload_files.get(workload)

    def load(self, user_code: UserCode) -> None:
        sources = user_code.sources
        solutions = [path for path, source in sources.items() if kernelbench_files.is_solution(path, source)]
        problems = [path for path, source in sources.items() if kernelbench_files.is_problem(source)]
        # A solution often repeats its problem, and then stands for it only if no other file does.
        problems = [path for path in problems if path not in solutions] or problems

        registered = {path: self._run(user_code, path) for path in sources if path not in {*problems, *solutions}}
        if problems or solutions:
            self._add_kernelbench(user_code, problems, solutions)
        for path, kernels in registered.items():  # only now, since a file may come before that of its workload
            for kernel in kernels:
                self._add_users_kernel(path, kernel)

    def _run(self, user_code: UserCode, path: str) -> list[Kernel]:
        """Run a file and add its workloads. Returns the kernels that it registers for this backend."""
        kernels_before, workloads_before = set(KERNELS), set(OPERATIONS)
        state: State = {}
        with own_state(self._backend, state):
            user_code.load(path)
        kernels = [kernel for key, kernel in KERNELS.items() if key not in kernels_before]
        declarations = [declaration for name, declaration in OPERATIONS.items() if name not in workloads_before]

        own_kernels = [kernel for kernel in kernels if kernel.backend == self._backend_name]
        usable = [d for d in declarations if d.framework == "numpy" or self._runs(d.framework)]
        if not own_kernels and not usable:
            others = {kernel.backend for kernel in kernels} | {b for d in declarations for b in FRAMEWORKS[d.framework]}
            hint = f"it is for --backend {', '.join(sorted(others))}" if others else "use @kernelmark.kernel(WORKLOAD)"
            raise UsageError(f"{Path(path).name} registers no {self._backend_name} kernel; {hint}")

        for declaration in usable:
            self._add_workload(path, declared_workload(declaration, self._backend, partial(user_code.enter, path)))
            if self._runs(declaration.framework):
                self.kernels[declaration.name, "reference"] = reference_kernel(declaration, self._backend_name)
        for kernel in own_kernels:
            self.states.setdefault(kernel.workload, {})[kernel.name] = state
        return own_kernels

    def _runs(self, framework: str) -> bool:
        return self._backend_name in FRAMEWORKS[framework]

    def _add_workload(self, path: str, workload: type[Case]) -> None:
        if workload.workload in self.workloads:
            raise UsageError(f"{Path(path).name}: there is already a workload named {workload.workload!r}")
        self.workloads[workload.workload] = workload
        self.workload_files[workload.workload] = path

    def _add_users_kernel(self, path: str, kernel: Kernel) -> None:
        key = (kernel.workload, kernel.name)
        if kernel.workload not in self.workloads:
            raise UsageError(f"{Path(path).name}: {unknown('workload', kernel.workload, self.workloads)}")
        if kernel.workload in OPERATIONS and kernel.first_parameter in OPERATIONS[kernel.workload].inputs:
            raise UsageError(
                f"{Path(path).name}: {kernel.name} takes the inputs, but a registered kernel takes the case, "
                f"and returns the function that takes the inputs: def {kernel.name}(case): return my_function"
            )
        if key in self.kernels:
            raise UsageError(f"{Path(path).name}: {kernel.workload} already has a kernel named {kernel.name!r}")
        self.kernels[key] = kernel
        self.kernel_files[key] = path

    def _add_kernelbench(self, user_code: UserCode, problems: list[str], solutions: list[str]) -> None:
        if not self._runs("torch"):
            raise UsageError(f"KernelBench's files need --backend {' or '.join(FRAMEWORKS['torch'])}")
        from kernelmark.operations import kernelbench

        for path in dict.fromkeys([*problems, *solutions]):
            user_code.prepare(path)
        for path in problems:
            source, enter = user_code.sources[path], partial(user_code.enter, path)
            self._add_workload(path, kernelbench.problem_workload(path, source, self._backend, user_code.run, enter))
            name = Path(path).stem
            self.kernels[name, "reference"] = kernelbench.reference_kernel(name, self._backend_name)
        for path in solutions:
            problem = path if path in problems else kernelbench_files.problem_for(path, problems)
            if problem is None:
                raise UsageError(
                    f"{Path(path).name} is a KernelBench solution to none of the problems loaded; --load its problem, "
                    "and name the file after it, as in 19_ReLU_mine.py or level_1_problem_19_sample_0_kernel.py"
                )
            self._add_users_kernel(path, kernelbench.solution_kernel(path, Path(problem).stem, self._backend_name))
