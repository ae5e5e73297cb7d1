"""The `conformance` suite of a declared workload: the sizes at which kernels' loops and masks go wrong."""

from collections.abc import Mapping

from kernelmark.workloads.case import Params

_ODD_SIZES = (37, 23, 19, 13, 11, 7, 5, 3)  # each axis has its own, so that two axes can't be confused unseen
_LARGEST_OTHER = 128  # the axes that a case isn't about are kept small
_POWERS = (16, 4096)


def conformance_suite(sizes: Mapping[str, int]) -> list[Params]:
    """`sizes` holds each axis's smallest default. Each case changes one axis, or all of them at once."""
    usual = {name: min(size, _LARGEST_OTHER) for name, size in sizes.items()}
    odd = {name: _ODD_SIZES[place % len(_ODD_SIZES)] for place, name in enumerate(sizes)}
    cases: list[Params] = [usual, dict.fromkeys(sizes, 1), odd]
    for name, size in sizes.items():
        power = 2 ** (min(max(size, _POWERS[0]), _POWERS[1]).bit_length() - 1)
        cases += [usual | {name: edge} for edge in (1, odd[name], power - 1, power + 1)]
    cases += [odd | {"dtype": dtype} for dtype in ("float32", "float16", "bfloat16")]
    return [case for place, case in enumerate(cases) if case not in cases[:place]]
