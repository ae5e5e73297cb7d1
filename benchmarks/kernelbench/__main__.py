"""Judge wrong and honest kernels for each KernelBench problem, beside its own `allclose` and `assert_close`.

Give it the folders of problems, from your own clone of https://github.com/ScalingIntelligence/KernelBench.
Targets: at most 0.3% of wrong kernels pass, at most 1% of honest ones fail, and at most 6% of the cases are declined.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.faults import CHECKERS, PEERS, TRIALS
from benchmarks.figures import publish
from benchmarks.kernelbench.shrinking import shrunk_sizes
from benchmarks.kernelbench.variants import FAULTS, HONEST, Function
from kernelmark.backend import Settings
from kernelmark.backends.torch.device import Cpu
from kernelmark.errors import Unjudgeable, Unsupported
from kernelmark.registry import Kernel
from kernelmark.run.marker import Marker
from kernelmark.run.protocol import Fault, UserFiles
from kernelmark.run.worker.active_case import ActiveCase
from kernelmark.run.worker.checking import check_new_inputs, first_check
from kernelmark.run.worker.registering import Offer
from kernelmark.run.worker.user_code import UserCode


class Judged(NamedTuple):
    name: str
    honest: bool
    passed: tuple[bool, ...]  # by each of the judges


def _kernelmark_passes(active: ActiveCase, function: Function) -> bool:
    kernel = Kernel(name="", workload="", backend="", set_up=lambda case: function)
    try:
        if first_check(active, 0, kernel, {}, timed=False).parity.problem:
            return False
        check_new_inputs(active, 0, None)
    except Fault:
        return False
    return True


def _trial_inputs(case: Any, change: Callable[[Any], Any]) -> list[Any]:
    inputs = case.problem_module.get_inputs()
    floating = [isinstance(x, torch.Tensor) and x.is_floating_point() for x in inputs]
    dtype = getattr(torch, case.dtype)
    return [change(x).to(dtype) if is_float else x for x, is_float in zip(inputs, floating, strict=True)]


def _judge_variants(active: ActiveCase) -> Iterator[Judged]:
    case: Any = active.case
    model = case.reference_model
    torch.manual_seed(0)
    trials = [_trial_inputs(case, lambda x: x) for _ in range(TRIALS)]
    answers = [model(*inputs) for inputs in trials]
    signed = _trial_inputs(case, torch.randn_like)
    signed_answer = model(*signed)

    for honest, variants in ((False, FAULTS[case.dtype]), (True, HONEST[case.dtype])):
        for name, make in variants.items():
            function = make(model)
            try:
                pairs = [(function(*inputs), answer) for inputs, answer in zip(trials, answers, strict=True)]
            except RuntimeError:  # torch lacks the operation in that dtype, so there is no such kernel
                continue
            # A planted fault may change nothing, as when a stride skips the column that it drops.
            outcomes = [*pairs, (function(*signed), signed_answer)]
            if not honest and all(torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in outcomes):
                continue
            by_peers = [all(passes(found, answer) for found, answer in pairs) for passes in PEERS.values()]
            yield Judged(name, honest, (_kernelmark_passes(active, function), *by_peers))


def _share(count: int, total: int) -> str:
    return f"{count:,} of {total:,} ({count / max(total, 1):.2%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", type=Path, help="folders of problems, or single files")
    given = parser.parse_args().problems
    paths = [file for path in given for file in (sorted(path.glob("*.py")) if path.is_dir() else [path])]
    torch.set_grad_enabled(False)
    backend = Cpu(Settings())
    backend.host_memory = 2**30  # a problem that could not be shrunk is declined

    results: list[Judged] = []
    cases: Counter[str] = Counter()
    unloaded = set()
    for path in paths:
        offer = Offer(backend, "torch-cuda", {}, [])
        offer.load(UserCode(UserFiles({str(path.resolve()): path.read_text()}), frameworks=[]))
        sizes = shrunk_sizes(path)
        print(path.stem, sizes, file=sys.stderr, flush=True)
        for dtype in FAULTS:
            try:
                active = ActiveCase(backend, Marker(), offer.workloads[path.stem].create(sizes | {"dtype": dtype}))
            except (Unsupported, Unjudgeable) as reason:
                cases["declined"] += 1
                print(f"declined: {path.stem}, {dtype}: {reason} {reason.__cause__ or ''}", flush=True)
                if isinstance(reason, Unjudgeable) and dtype == "float32":
                    unloaded.add(path)
                continue
            cases["judged"] += 1
            for judged in _judge_variants(active):
                results.append(judged)
                if judged.passed[0] != judged.honest:
                    print(f"misjudged: {path.stem}, {dtype}: {judged.name}", flush=True)

    wrong, honest = ([judged for judged in results if judged.honest == kind] for kind in (False, True))
    rows = [
        {
            "judge": judge,
            "wrong kernels passed": _share(sum(one.passed[place] for one in wrong), len(wrong)),
            "honest kernels failed": _share(sum(not one.passed[place] for one in honest), len(honest)),
        }
        for place, judge in enumerate(CHECKERS)
    ]
    loaded = f"{len(paths) - len(unloaded)} of {len(paths)} problems load"
    publish(f"{loaded}; declined: {_share(cases['declined'], cases.total())} problems and dtypes", rows)


if __name__ == "__main__":
    main()
