"""From a model to a kernel. Inputs and outputs are bound once, so that the timed call only runs the session."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.backend import Array, Call
from kernelmark.errors import Unsupported
from kernelmark.registry import Plan
from kernelmark.workloads import Case
from kernelmark_ort.device import Ort
from kernelmark_ort.graph import Graph, Value

Host = NDArray[Any]
Stage = Callable[..., Sequence[Host]]


@dataclass
class Bound:
    """One call. It holds the arrays too, which must outlive the binding."""

    session: Any
    binding: Any
    run_options: Any
    inputs: list[Array]
    outputs: tuple[Array, ...]

    def __call__(self) -> tuple[Array, ...]:
        self.session.run_with_iobinding(self.binding, self.run_options)
        return self.outputs


def plan(
    model: Any,
    case: Case,
    backend: Ort,
    *,
    stage: Stage | None = None,
    constants: Sequence[Host] = (),
    in_place: Mapping[int, int] | None = None,
    arrange: Callable[..., Any] | None = None,
) -> Plan:
    """Run an ONNX model whose inputs are the workload's, in order, and then the `constants`.

    `stage` first turns the workload's inputs into the model's, on the host and untimed. `in_place` gives, for the
    position of an output, that of the input whose memory it shares. An output of unfixed shape has the workload's.
    """
    if not case.contiguous and stage is None:
        raise Unsupported("ONNX has no strides; use --set layout=contiguous, or lay the inputs out with stage=")
    session = backend.session(model)
    names = [argument.name for argument in session.get_inputs()]
    resident = list(map(backend.put, constants))
    results = [(output.name, output.type.tensor_type) for output in model.graph.output]
    shared = in_place or {}

    def allocate(kind: Any) -> Array:
        shape = [dimension.dim_value for dimension in kind.shape.dim]
        array = backend.empty(shape if shape and all(shape) else case.output_shape, kind.elem_type)
        backend.poison(array)
        return array

    def bind(*arrays: Array) -> Call:
        inputs = [*(map(backend.put, stage(*map(backend.get, arrays))) if stage else arrays), *resident]
        if len(inputs) != len(names):
            raise TypeError(f"the model's inputs are {', '.join(names)}, but there are {len(inputs)} arrays to bind")
        outputs = tuple(inputs[shared[i]] if i in shared else allocate(kind) for i, (_, kind) in enumerate(results))
        binding = session.io_binding()
        for name, array in zip(names, inputs, strict=True):
            binding.bind_ortvalue_input(name, array)
        for (name, _), array in zip(results, outputs, strict=True):
            binding.bind_ortvalue_output(name, array)
        return Bound(session, binding, backend.run_options, inputs, outputs)

    return Plan(bind=bind, copies=stage is not None, arrange=arrange, details={"nodes": len(model.graph.node)})


def _laid_out(case: Case, arrays: Sequence[Array], empty: Callable[..., Array]) -> tuple[list[Array], list[Array]]:
    """The contiguous tensors that hold a case's inputs, and the inputs as views of them."""
    stores = []

    def store(shape: tuple[int, ...], dtype: Any) -> Array:
        stores.append(empty(shape, dtype))
        return stores[-1]

    views = list(case.lay_out(arrays, SimpleNamespace(allocate=store)))
    return stores + [view for view, array in zip(views, arrays, strict=True) if view is array], views


def trace(function: Callable[..., Value], case: Case, backend: Ort) -> Plan:
    """Run array code on the workload's inputs as one graph.

    ONNX has no strides. So where a case isn't contiguous, the graph takes what is stored, and pays to undo it.
    """
    graph = Graph(backend.largest_tensor)
    arguments = inputs = [graph.value(tensor.shape, tensor.dtype) for tensor in case.inputs(0)]
    if not case.contiguous:
        inputs, arguments = _laid_out(case, arguments, graph.value)

    def stage(*arrays: Host) -> list[Host]:
        stores, views = _laid_out(case, arrays, np.zeros)
        for view, array in zip(views, arrays, strict=True):
            view[...] = array
        return stores

    model, constants = graph.finish(inputs, [function(*arguments)])
    return plan(model, case, backend, stage=None if case.contiguous else stage, constants=constants)
