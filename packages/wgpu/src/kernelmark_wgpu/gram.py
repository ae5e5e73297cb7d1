"""`gram`. The product is symmetric, so `symmetric` sums one triangle, split along the columns if it is small."""

from math import prod

from kernelmark.backend import Call
from kernelmark.registry import Config, Plan, kernel
from kernelmark.workloads import Gram
from kernelmark_wgpu import passes
from kernelmark_wgpu.arrays import Array
from kernelmark_wgpu.device import WebGPU


@kernel(
    "gram",
    backend="wgpu",
    baseline=True,
    known_fault=lambda case, backend: passes.product_fault(backend, case.cols),
)
def plain(case: Gram, backend: WebGPU) -> Plan:
    def bind(x: Array) -> Call:
        out = backend.empty(case.output_shape, case.dtype)
        return backend.launcher([passes.product(backend, x, x, out, transposed=True)], out)

    return Plan(bind=bind)


def _default(case: Gram, backend: WebGPU) -> Config:
    return passes.triangle_default(backend, prod(case.lead), case.rows, case.cols)


def _illegal(backend: WebGPU, splits: int, tile: int, lanes: int, patch: int) -> str | None:
    sizes = passes.illegal_sizes(splits=splits, tile=tile, lanes=lanes, patch=patch)
    return sizes or passes.illegal_workgroup(backend, lanes * patch**2)


def _known_fault(case: Gram, backend: WebGPU, splits: int, lanes: int) -> str | None:
    return passes.loop_cap_fault(backend, case.cols / (4 * splits * lanes))


@kernel(
    "gram", backend="wgpu", space=passes.TRIANGLE_SPACE, default=_default, illegal=_illegal, known_fault=_known_fault
)
def symmetric(case: Gram, backend: WebGPU, splits: int, tile: int, lanes: int, patch: int) -> Plan:
    def bind(x: Array) -> Call:
        out = backend.empty(case.output_shape, case.dtype)
        first, partials = passes.triangle(backend, x, splits, tile, lanes, patch)
        arrays, sizes = {"partials": partials, "out": out}, {"MATRICES": x.matrices, "SIZE": case.rows}
        second = passes.elementwise(backend, ["mirror"], arrays, x.matrices * out.quads**2, SPLITS=splits, **sizes)
        return backend.launcher([first, second], out)

    return Plan(bind=bind)
