"""The tuner's winners: one small JSON file for each device model, kernel and case, fit to be committed."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kernelmark.errors import UsageError
from kernelmark.registry import Config
from kernelmark.results.files import write_atomically
from kernelmark.workloads import Case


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


def _params(case: Case) -> dict[str, Any]:
    return {key: value for key, value in case.params.items() if key != "seed"}


def _key(case: Case) -> str:
    return json.dumps(_params(case), sort_keys=True)


class Winners:
    """The saved winners, read once.

    They are found by what their files hold, and not by the files' names. A parameter that a workload has gained since
    then takes its default, so that it loses no winner.
    """

    def __init__(self) -> None:
        self._folder = Path(os.environ.get("KERNELMARK_TUNED", "reports/tuned"))
        self._saved: dict[Subject, list[Winner]] = {}
        self._by_case: dict[Subject, dict[str, Winner]] = {}
        for path in sorted(self._folder.glob("*-????????????.json")):
            try:
                content = json.loads(path.read_bytes())
                subject = Subject(*(content[name] for name in Subject._fields))
                winner = Winner(path, dict(content["params"]), dict(content["config"]), dict(content.get("code", {})))
                self._saved.setdefault(subject, []).append(winner)
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise UsageError(f"{path} is not a saved configuration ({error}); delete it, or tune again") from error

    def find(self, backend: str, device: str, kernel: str, case: Case) -> Winner | None:
        subject = Subject(backend, device, kernel, case.workload)
        if subject not in self._by_case:
            self._by_case[subject] = {}
            for winner in self._saved.get(subject, []):
                with suppress(UsageError):  # the workload no longer has this case
                    self._by_case[subject][_key(case.create(winner.params))] = winner
        return self._by_case[subject].get(_key(case))

    def save(
        self, backend: str, device: str, kernel: str, case: Case, config: Config, code: dict[str, str] | None = None
    ) -> Path:
        """Write a winner's file, in the place of the case's earlier one if there was one."""
        content = Subject(backend, device, kernel, case.workload)._asdict() | {"params": _params(case)}
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]
        earlier = self.find(backend, device, kernel, case)
        path = earlier.path if earlier else self._folder / f"{backend}-{case.workload}-{digest}.json"
        content["config"] = config
        if code:
            content["code"] = code
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())
        return path
