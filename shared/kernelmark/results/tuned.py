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


def _locate(backend: str, device: str, kernel: str, case: Case) -> tuple[Path, dict[str, Any]]:
    params = {key: value for key, value in case.params.items() if key != "seed"}
    key = {"backend": backend, "device": device, "kernel": kernel, "workload": case.workload, "params": params}
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:12]
    folder = Path(os.environ.get("KERNELMARK_TUNED", "reports/tuned"))
    return folder / f"{backend}-{case.workload}-{digest}.json", key


def save(backend: str, device: str, kernel: str, case: Case, config: Config) -> Path:
    path, key = _locate(backend, device, kernel, case)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, (json.dumps(key | {"config": config}, indent=2) + "\n").encode())
    return path


def load(backend: str, device: str, kernel: str, case: Case) -> Config | None:
    path, _ = _locate(backend, device, kernel, case)
    try:
        return dict(json.loads(path.read_bytes())["config"])
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is not a saved configuration ({error}); delete it, or tune again") from error
