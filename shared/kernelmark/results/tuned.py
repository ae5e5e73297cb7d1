"""The tuner's winners: one small JSON file for each device model, kernel and case, fit to be committed."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from kernelmark.errors import UsageError
from kernelmark.registry import Config
from kernelmark.results.files import write_atomically
from kernelmark.workloads import Case


def _folder() -> Path:
    return Path(os.environ.get("KERNELMARK_TUNED", "reports/tuned"))


def _subject(backend: str, device: str, kernel: str, case: Case) -> dict[str, Any]:
    params = {key: value for key, value in case.params.items() if key != "seed"}
    return {"backend": backend, "device": device, "kernel": kernel, "workload": case.workload, "params": params}


def name(backend: str, device: str, kernel: str, case: Case) -> str:
    subject = json.dumps(_subject(backend, device, kernel, case), sort_keys=True)
    return f"{backend}-{case.workload}-{hashlib.sha256(subject.encode()).hexdigest()[:12]}.json"


def save(backend: str, device: str, kernel: str, case: Case, config: Config) -> Path:
    path = _folder() / name(backend, device, kernel, case)
    path.parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(_subject(backend, device, kernel, case) | {"config": config}, indent=2)
    write_atomically(path, f"{content}\n".encode())
    return path


def read_all() -> dict[str, Config]:
    """Each saved configuration, by its `name`."""
    winners = {}
    for path in _folder().glob("*-????????????.json"):
        try:
            winners[path.name] = dict(json.loads(path.read_bytes())["config"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path} is not a saved configuration ({error}); delete it, or tune again") from error
    return winners
