"""Write an ONNX graph as array code. Every shape is static, and each operation on a `Value` adds a node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partialmethod
from hashlib import sha256
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from kernelmark.errors import Unsupported
from kernelmark.workloads.precision import numpy_dtype

Shape = tuple[int, ...]

_EMBEDDED = 1024  # elements; a larger constant is bound like an input, since a model can't exceed 2 GB


def onnx_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype))


class Graph:
    def __init__(self, largest_tensor: int | None = None) -> None:
        self.largest_tensor = largest_tensor
        self._bound: dict[Value, NDArray[Any]] = {}
        self._constants: dict[object, Value] = {}
        self._initializers: list[Any] = []
        self._nodes: list[Any] = []
        self._named = 0

    def value(self, shape: Sequence[int], dtype: str) -> Value:
        if self.largest_tensor and prod(shape) > self.largest_tensor:
            raise Unsupported(f"a tensor of {prod(shape):,} elements overflows this provider's 32-bit indices")
        self._named += 1
        return Value(self, f"t{self._named}", tuple(map(int, shape)), dtype)

    def constant(self, values: Any, dtype: str | None = None, bound: bool = False) -> Value:
        array = np.asarray(values, dtype and numpy_dtype(dtype), order="C")
        key = (bound, array.shape, array.dtype, sha256(array.reshape(-1).view(np.uint8).data).digest())
        if key not in self._constants:
            value = self._constants[key] = self.value(array.shape, array.dtype.name)
            if bound or array.size > _EMBEDDED:
                self._bound[value] = array
            else:
                self._initializers.append(numpy_helper.from_array(array, value.name))
        return self._constants[key]

    def node(self, op: str, inputs: Sequence[Value | None], outputs: Sequence[Value], **attributes: Any) -> None:
        names = ["" if value is None else value.name for value in inputs]
        self._nodes.append(helper.make_node(op, names, [value.name for value in outputs], **attributes))

    def finish(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> tuple[Any, list[NDArray[Any]]]:
        """The model, and the constants to bind after its inputs."""

        def describe(values: Sequence[Value]) -> list[Any]:
            return [helper.make_tensor_value_info(v.name, onnx_type(v.dtype), v.shape) for v in values]

        arguments = describe([*inputs, *self._bound])
        graph = helper.make_graph(self._nodes, "kernel", arguments, describe(outputs), self._initializers)
        # onnx's default versions are newer than ONNX Runtime loads.
        opset = 23 if any(node.op_type == "Attention" for node in self._nodes) else 21
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets), list(self._bound.values())


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of a graph, with as much of NumPy's interface as the shared formulas use."""

    graph: Graph
    name: str
    shape: Shape
    dtype: str
    device = None

    def apply(self, op: str, *others: Value, shape: Sequence[int] | None = None, **attributes: Any) -> Value:
        """An operator whose one output has this value's dtype and, unless another is given, its shape."""
        out = self.graph.value(self.shape if shape is None else shape, self.dtype)
        self.graph.node(op, [self, *others], [out], **attributes)
        return out

    def _integers(self, values: Any) -> Value:
        return self.graph.constant(values, "int64")

    def _elementwise(self, op: str, other: Any) -> Value:
        if not isinstance(other, Value):
            other = self.graph.constant(other, self.dtype)
        return self.apply(op, other, shape=np.broadcast_shapes(self.shape, other.shape))

    __add__ = partialmethod(_elementwise, "Add")
    __sub__ = partialmethod(_elementwise, "Sub")
    __truediv__ = partialmethod(_elementwise, "Div")
    __pow__ = partialmethod(_elementwise, "Pow")

    def __mul__(self, other: Any) -> Value:
        if self.dtype == "bfloat16" and isinstance(other, float):
            # Both factors must have one dtype, and in eight bits Newton-Schulz's coefficients are another polynomial.
            return (self.astype("float32") * other).astype(self.dtype)
        return self._elementwise("Mul", other)

    __rmul__ = __mul__

    def __gt__(self, other: Value) -> Value:
        out = self.graph.value(np.broadcast_shapes(self.shape, other.shape), "bool")
        self.graph.node("Greater", [self, other], [out])
        return out

    def __matmul__(self, other: Value) -> Value:
        lead = np.broadcast_shapes(self.shape[:-2], other.shape[:-2])
        return self.apply("MatMul", other, shape=(*lead, self.shape[-2], other.shape[-1]))

    def astype(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        out = self.graph.value(self.shape, dtype)
        self.graph.node("Cast", [self], [out], to=onnx_type(dtype))
        return out

    def reshape(self, *shape: Any) -> Value:
        resolved = np.broadcast_to(0, self.shape).reshape(*shape).shape
        return self if resolved == self.shape else self.apply("Reshape", self._integers(resolved), shape=resolved)

    def swapaxes(self, a: int, b: int) -> Value:
        order = list(range(len(self.shape)))
        order[a], order[b] = order[b], order[a]
        return self.apply("Transpose", shape=[self.shape[axis] for axis in order], perm=order)

    @property
    def mT(self) -> Value:
        return self.swapaxes(-2, -1)

    def __getitem__(self, index: Any) -> Value:
        """An array of row numbers; or forward slices, with `None` and `...`."""
        if isinstance(index, np.ndarray):
            return self.apply("Gather", self._integers(index), shape=(*index.shape, *self.shape[1:]))
        parts = [part for part in np.index_exp[index] if part is not None]
        at = parts.index(...) if ... in parts else len(parts)
        before, after = parts[:at], parts[at + 1 :]
        parts = [*before, *[slice(None)] * (len(self.shape) - len(before) - len(after)), *after]
        ranges = [range(size)[part] for size, part in zip(self.shape, parts, strict=True)]
        sliced, shape = self, tuple(map(len, ranges))
        if shape != self.shape:
            bounds = zip(*((r.start, r.stop, axis, r.step) for axis, r in enumerate(ranges)), strict=True)
            sliced = self.apply("Slice", *map(self._integers, bounds), shape=shape)
        return sliced.reshape(np.broadcast_to(0, self.shape)[index].shape)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    first, *rest = (value for value in values if value.shape[axis])
    shape = list(first.shape)
    shape[axis] = sum(value.shape[axis] for value in values)
    return first.apply("Concat", *rest, shape=shape, axis=axis) if rest else first


def stack(values: Sequence[Value], axis: int) -> Value:
    return concatenate([v.reshape(np.expand_dims(np.broadcast_to(0, v.shape), axis).shape) for v in values], axis)


def where(condition: NDArray[np.bool_], x: Value, otherwise: Value | float) -> Value:
    graph = x.graph
    if condition.all():
        return x
    if otherwise == -np.inf:  # as exported models mask their logits: `Add` is several times as fast as `Where`
        return x + np.where(condition, *np.array([0, otherwise], numpy_dtype(x.dtype)))
    y = otherwise if isinstance(otherwise, Value) else graph.constant(otherwise, x.dtype)
    out = graph.value(np.broadcast_shapes(condition.shape, x.shape, y.shape), x.dtype)
    graph.node("Where", [graph.constant(condition), x, y], [out])
    return out


def add_product(term: Value, a: Value, b: Value, *, beta: float, alpha: float = 1.0) -> Value:
    """beta · term + alpha · a b. `Gemm` takes no batch, and on CUDA would round both scales to the operands' dtype."""
    if len(term.shape) == 2 and term.dtype == "float32":
        return a.apply("Gemm", b, term, shape=term.shape, alpha=float(alpha), beta=float(beta))
    return beta * term + (a @ b if alpha == 1 else alpha * (a @ b))


def softmax(x: Value) -> Value:
    return x.apply("Softmax", axis=-1)


def norm(x: Value) -> Value:
    """Frobenius, in float32 and one axis at a time, so that no sum overflows or runs long."""
    total = x.astype("float32")
    for axis, kept in ((-1, x.shape[-2]), (-2, 1)):
        total = total.apply("ReduceL2", x.graph.constant([axis], "int64"), shape=(*x.shape[:-2], kept, 1))
    return total.astype(x.dtype)
