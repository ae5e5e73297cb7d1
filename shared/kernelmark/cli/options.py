"""The options that `run`, `ab` and `tune` share, and how they become a `Request`."""

import inspect
import json
import re
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kernelmark.cli.endings import tell
from kernelmark.errors import UsageError
from kernelmark.run.request import RUNS, Request

_LIKE_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")


class Format(StrEnum):
    table = "table"
    markdown = "markdown"
    json = "json"


FormatOption = Annotated[Format, Option("--format", help="How to print the results.")]
StatsOption = Annotated[bool, Option("--stats", help="Add mean ± deviation and pytest-benchmark's columns.")]
BackendOption = Annotated[
    str,
    Option(
        metavar="NAME", envvar="KERNELMARK_BACKEND", help="The ecosystem. auto is that of the loaded files, or numpy."
    ),
]
DeviceOption = Annotated[str, Option(metavar="D", help="auto, cpu, cuda[:N], mps, tpu or gpu[:N].")]
TimerOption = Annotated[str | None, Option(metavar="device|host|graph", help="Default: the device's best.")]
LoadOption = Annotated[list[Path] | None, Option(metavar="FILE.py|DIR", help="Add your own workloads and kernels.")]


def split_assignment(option: str, text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"{option} takes KEY=VALUE, not {text!r}")
    return key.strip(), value


def _grid(option: str, texts: list[str] | None, convert: Callable[[str], Any] = str) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {}
    for key, values in (split_assignment(option, text) for text in texts or []):
        if key.endswith(":") and convert is _literal:
            grid.setdefault(key[:-1].replace("-", "_"), []).append(_exact(option, key, values))
            continue
        for value in map(str.strip, values.split(",")):
            if not value or "=" in value:
                raise UsageError(f"{option} takes one KEY=V[,V...] at a time, not '{key}={values}'")
            if len(value) > 1 and value.startswith("0") and value.isdecimal():
                raise UsageError(f"{option} {key}={values}: commas separate values, so write numbers without them")
            grid.setdefault(key.replace("-", "_"), []).append(convert(value))
        if _LIKE_THOUSANDS.fullmatch(values.strip()):
            several, one = " and ".join(values.strip().split(",")), values.strip().replace(",", "")
            tell(f"{option} {key}={values} was read as {several}. For one number, write {one}.")
    return grid


def _exact(option: str, key: str, text: str) -> Any:
    """One value in JSON, for what `_literal` can't spell."""
    try:
        return json.loads(text)
    except ValueError:
        raise UsageError(f"{option} {key}= takes one value in JSON, not {text!r}") from None


def _literal(text: str) -> Any:
    """A configuration's value: a number, true, false, none, a list joined by colons, or else text."""
    if ":" in text:
        return [_literal(part) for part in text.split(":")]
    try:
        return json.loads({"none": "null"}.get(text.lower(), text.lower()), parse_constant=lambda _: text)
    except ValueError:
        return text


def _request(
    workloads: Annotated[list[str] | None, Argument(metavar="[WORKLOAD]...", show_default=False)] = None,
    suite: Annotated[str | None, Option(metavar="NAME|FILE.toml", help="A named suite, or your own.")] = None,
    case: Annotated[str | None, Option(metavar="GLOB", help="Keep matching cases, as in 'mask=caus*'.")] = None,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="KEY=V[,V...]", help="Make cases, or override a suite's.")
    ] = None,
    kernel: Annotated[list[str] | None, Option(metavar="NAME", help="Run only these kernels.")] = None,
    load: LoadOption = None,
    config: Annotated[list[str] | None, Option(metavar="KEY=V[,V...]", help="Pin a kernel's option.")] = None,
    baseline: Annotated[str | None, Option(metavar="NAME", help="The kernel to compare with.")] = None,
    backend: BackendOption = "auto",
    device: DeviceOption = "auto",
    timer: TimerOption = None,
    cache: Annotated[str | None, Option(metavar="cold|warm", help="Default: cold with a device timer.")] = None,
    processes: Annotated[int, Option(metavar="N", help="Repeat each case in N fresh processes.")] = 1,
    timeout: Annotated[float, Option(metavar="S", help="The longest that a kernel's set-up or call may take.")] = 300,
    max_memory: Annotated[float | None, Option(metavar="GIB", help="Default: 90% of the free memory.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Spread the work over a Dask cluster.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where results go.")] = RUNS,
    resume: Annotated[bool, Option("--resume", help="Finish the last run of the same request.")] = False,
    label: Annotated[str | None, Option(metavar="TEXT", help="Stored with each row.")] = None,
    save_failures: Annotated[
        Path | None, Option(metavar="DIR", help="Save each wrong row's inputs, output and expected values.")
    ] = None,
) -> Request:
    return Request(
        workloads=workloads or [],
        suite=suite,
        case=case,
        set=_grid("--set", set_),
        kernels=kernel or [],
        load=load or [],
        config=_grid("--config", config, _literal),
        baseline=baseline,
        backend=backend,
        device=device,
        timer=timer,
        cache=cache,
        processes=processes,
        timeout=timeout,
        max_memory=max_memory,
        scheduler=scheduler,
        out=out,
        resume=resume,
        label=label,
        save_failures=save_failures,
    )


def takes_request(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options in place of its first parameter, `request`."""
    shared = inspect.signature(_request).parameters
    own = list(inspect.signature(command).parameters.values())[1:]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in [*own, *shared.values()]]

    @wraps(command)
    def wrapper(**options: Any) -> None:
        command(_request(**{name: options.pop(name) for name in shared}), **options)

    vars(wrapper).pop("__wrapped__")
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapper
