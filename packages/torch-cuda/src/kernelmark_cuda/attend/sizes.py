"""The arithmetic of tile sizes, and what a configuration may hold."""

from collections.abc import Collection, Mapping
from typing import Any

from kernelmark.errors import UsageError, unknown
from kernelmark.workloads.parameters import spell

Legal = Mapping[str, Collection[Any]]


def cdiv(size: int, step: int) -> int:
    return -(-size // step)


def next_power_of_2(size: int) -> int:
    return 1 << max(0, size - 1).bit_length()


def padded(size: int) -> int:
    """The smallest tile side that covers a size and that tensor cores accept."""
    return max(16, next_power_of_2(size))


def powers_of_two(least: int, most: int) -> list[int]:
    return [2**n for n in range(least.bit_length() - 1, most.bit_length())]


def require_legal(config: Mapping[str, Any], legal: Legal) -> None:
    for name, value in config.items():
        if name not in legal:
            raise unknown("option", name, legal)
        values = legal[name]
        if isinstance(value, int | str) and value in values:
            continue
        if isinstance(values, range):
            kind = "a whole number" if values.step == 1 else f"a multiple of {values.step}"
            raise UsageError(f"{name} must be {kind} from {values[0]:,} to {values[-1]:,}, not {value!r}")
        raise UsageError(f"{name} must be one of {', '.join(map(spell, values))}, not {value!r}")
