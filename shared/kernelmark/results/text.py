"""Numbers and names as people read them. Whatever a user wrote stays text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from kernelmark.workloads.parameters import spell

MISSING = "–"
_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])")


def printable(text: str) -> str:
    """Without line breaks, or the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def markdown(text: str) -> str:
    escaped = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", escaped)


def fenced(lines: Sequence[str]) -> str:
    """A block of code in Markdown. Its fence is longer than any run of backticks inside."""
    text = "\n".join(map(printable, lines))
    fence = "`" * (1 + max([2, *map(len, re.findall("`+", text))]))
    return f"{fence}text\n{text}\n{fence}"


def _scaled(value: float | None, units: Sequence[str], step: int = 1000) -> str:
    if value is None:
        return MISSING
    power = 0
    while value >= step - 0.5 and power < len(units) - 1:
        value, power = value / step, power + 1
    return f"{value:.{0 if value >= 99.95 or not value else 1 if value >= 9.995 else 2}f} {units[power]}".strip()


def duration(ns: float | None) -> str:
    return _scaled(ns, ["ns", "µs", "ms", "s"])


def size(count: float | None) -> str:
    return _scaled(count, ["B", "KiB", "MiB", "GiB", "TiB"], 1024)


def rate(work: float | None, ns: float | None, unit: str = "") -> str:
    """So much work in so many nanoseconds, as in "1.20 TFLOP/s"."""
    return _scaled(work / ns * 1e9 if work and ns else None, [prefix + unit for prefix in ("", *"kMGTP")])


def small(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1e}" if value else "0"


def ratio(value: float | None, low: float | None = None, high: float | None = None) -> str:
    if value is None:
        return MISSING
    digits = 3 if 0.5 < value < 2 else 2 if value > 0.1 else 4
    return f"{value:.{digits}f}×" + (f" ({low:.{digits}f}–{high:.{digits}f})" if low and high else "")


def assignments(values: Mapping[str, Any]) -> str:
    return ",".join(f"{key}={spell(value)}" for key, value in values.items())


def kernel_label(kernel: str, config: Mapping[str, Any]) -> str:
    return f"{kernel}({assignments(config)})" if config else kernel


def factored(names: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The part that all these case names share, and what is left of each."""
    parts = {name: name.split(",") for name in names}
    shared = [part for part in parts[names[0]] if all(part in own for own in parts.values())]
    return " ".join(shared), {
        n: " ".join(p for p in own if p not in shared) or "(as above)" for n, own in parts.items()
    }
