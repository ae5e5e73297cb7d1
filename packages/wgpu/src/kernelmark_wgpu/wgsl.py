"""Assemble a shader from the pieces in shaders/, for given arrays and sizes.

Each array becomes a binding of its name, with `load_NAME(row, quad)` to read four columns as float32 whatever its
dtype and alignment. The one named `out` can be written, with `store_out(row, quad, value)`.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from string import Template

from kernelmark_wgpu.arrays import ELEMENTS, Array

Constants = Mapping[str, int | float | bool]

_MARKED_LOOP = re.compile(r"^( *)for \(var (\w+) = 0; \2 < (\w+); \2\+\+\) \{  // unroll\n(.*?)^\1\}\n", re.M | re.S)


@cache
def piece(name: str) -> str:
    return (Path(__file__).parent / "shaders" / f"{name}.wgsl").read_text(encoding="utf-8")


def unrolled(source: str, constants: Constants) -> str:
    """Write out the loops marked `// unroll`.

    An array stays in registers only if every index is constant. WGSL has no way to ask for that, and the guard that
    wgpu adds to each loop can stop a driver from unrolling it.
    """

    def copies(loop: re.Match[str]) -> str:
        _, index, bound, body = loop.groups()
        body = unrolled(body, constants)
        return "".join(f"{{ const {index} = {n};\n{body}}}\n" for n in range(int(constants.get(bound, bound))))

    return _MARKED_LOOP.sub(copies, source)


def _binding(number: int, name: str, array: Array) -> str:
    writable, width = name == "out", array.shape[-1]
    template = piece("array_ragged" if width % 4 else "array_aligned")
    return Template(template if writable else template.partition("// writable")[0]).substitute(
        binding=number,
        access="read_write" if writable else "read",
        name=name,
        element=ELEMENTS[array.dtype],
        width=width,
        quads=array.quads,
    )


def assemble(pieces: Sequence[str], arrays: Mapping[str, Array], constants: Constants) -> str:
    parts = [
        "enable f16;" if any(array.dtype == "float16" for array in arrays.values()) else "",
        *(f"const {name} = {str(value).lower()};" for name, value in constants.items()),
        *(_binding(number, name, array) for number, (name, array) in enumerate(arrays.items())),
        *map(piece, ["prelude", *pieces]),
    ]
    return unrolled("\n".join(parts), constants)
