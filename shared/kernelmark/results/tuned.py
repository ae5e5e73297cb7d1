"""The tuner's winners: one small JSON file for each device model, kernel and case, fit to be committed."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kernelmark.errors import UsageError
from kernelmark.registry import Config
from kernelmark.results.files import write_atomically
from kernelmark.workloads import Case
from kernelmark.workloads.shapes import shape_of, squared_distance

_NEARBY = 1.0  # in doublings


class Subject(NamedTuple):
    """What was tuned, apart from the case's parameters."""

    backend: str
    device: str
    kernel: str
    workload: str


@dataclass(frozen=True)
class Winner:
    path: Path
    params: dict[str, Any]
    config: Config
    code: dict[str, str]  # digests of what the kernel imported and read when it was tuned; empty if unknown
    runners_up: list[Config]  # the fastest first, for nearby shapes on which the winner is illegal


def _key(case: Case) -> str:
    return json.dumps(shape_of(case.params), sort_keys=True)


class Winners:
    """The saved winners, read once.

    They are found by what their files hold, and not by the files' names. A parameter that a workload has gained since
    then takes its default, so that it loses no winner.
    """

    def __init__(self, read: bool = True) -> None:
        self._folder = Path(os.environ.get("KERNELMARK_TUNED", "reports/tuned"))
        self._saved: dict[Subject, list[Winner]] = {}
        self._by_case: dict[Subject, dict[str, tuple[Case, Winner]]] = {}
        for path in sorted(self._folder.glob("*-????????????.json") if read else []):
            try:
                content = json.loads(path.read_bytes())
                subject = Subject(*(content[name] for name in Subject._fields))
                code, runners_up = dict(content.get("code", {})), list(map(dict, content.get("runners_up", [])))
                winner = Winner(path, dict(content["params"]), dict(content["config"]), code, runners_up)
                self._saved.setdefault(subject, []).append(winner)
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise UsageError(f"{path} is not a saved configuration ({error}); delete it, or tune again") from error

    def find(self, backend: str, device: str, kernel: str, case: Case) -> Winner | None:
        found = self._of_kernel(backend, device, kernel, case).get(_key(case))
        return found[1] if found else None

    def nearby(self, backend: str, device: str, kernel: str, case: Case) -> list[tuple[Case, Winner]]:
        """The winners of cases that differ only in their sizes, by one doubling at most. The nearest first."""

        def distance(found: tuple[Case, Winner]) -> float:
            return squared_distance(shape_of(case.params), shape_of(found[0].params))

        saved = self._of_kernel(backend, device, kernel, case).values()
        return sorted((found for found in saved if 0 < distance(found) <= _NEARBY**2), key=distance)

    def _of_kernel(self, backend: str, device: str, kernel: str, case: Case) -> dict[str, tuple[Case, Winner]]:
        subject = Subject(backend, device, kernel, case.workload)
        if subject not in self._by_case:
            self._by_case[subject] = {}
            for winner in self._saved.get(subject, []):
                with suppress(UsageError):  # the workload no longer has this case
                    tuned_case = case.create(winner.params)
                    self._by_case[subject][_key(tuned_case)] = tuned_case, winner
        return self._by_case[subject]

    def save(
        self,
        backend: str,
        device: str,
        kernel: str,
        case: Case,
        config: Config,
        code: dict[str, str] | None = None,
        runners_up: Sequence[Config] = (),
    ) -> Path:
        """Write a winner's file, in the place of the case's earlier one if there was one."""
        content = Subject(backend, device, kernel, case.workload)._asdict() | {"params": shape_of(case.params)}
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]
        earlier = self.find(backend, device, kernel, case)
        path = earlier.path if earlier else self._folder / f"{backend}-{case.workload}-{digest}.json"
        content["config"] = config
        if runners_up:
            content["runners_up"] = runners_up
        if code:
            content["code"] = code
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())
        return path
