"""Name a reference's outputs and their axes, and say which dtype a kernel must give each."""

from collections.abc import Sequence

from kernelmark.measure.parity import Output
from kernelmark.operations.answer import Label
from kernelmark.operations.evaluation import Evaluator
from kernelmark.operations.operation import Argument
from kernelmark.workloads.tensor import Tensor


def _axes(shape: tuple[int, ...], arguments: Sequence[Argument], tensors: Sequence[Tensor]) -> tuple[str, ...]:
    """An output takes the axes of an input of its shape. Otherwise an axis is known by its size, if it can be."""
    named = [
        (argument.axes, tensor.shape) for argument, tensor in zip(arguments, tensors, strict=True) if argument.axes
    ]
    alike = {axes for axes, input_shape in named if input_shape == shape}
    if len(alike) == 1 or not named:
        return next(iter(alike), ())
    found = []
    for size in shape:
        names = {name for axes, sizes in named for name, own in zip(axes, sizes, strict=True) if own == size}
        if len(names) != 1:
            return ()  # a guess would mislead, and the axes are then numbered
        found.append(names.pop())
    return tuple(found)


def _dtypes(evaluator: Evaluator, tensors: Sequence[Tensor], outputs: Sequence[Output], dtype: str) -> list[str]:
    if not evaluator.operation.keeps_dtype:
        return [output.dtype for output in outputs]
    # NumPy widens a result for slight causes, such as a division by `np.sqrt(n)`. Only a cast is meant.
    truths = evaluator.in_float64([tensor.values for tensor in tensors])
    return [dtype if truth.dtype == "float64" else truth.dtype for truth in truths]


def label_outputs(
    evaluator: Evaluator, tensors: Sequence[Tensor], outputs: Sequence[Output], dtype: str
) -> list[Label]:
    """`outputs` are those of the forward pass on `tensors`, and `dtype` is the case's."""
    operation, arguments = evaluator.operation, evaluator.operation.arguments
    changed = [arguments[place] for place in evaluator.signature.in_place]
    returned = outputs[: len(outputs) - len(changed)]
    dtypes = _dtypes(evaluator, tensors, outputs, dtype)

    labels = []
    for place, output in enumerate(returned):
        name = "output" if len(returned) == 1 else f"output {place}"
        labels.append(Label(name, dtypes[place], _axes(output.values.shape, arguments, tensors)))
    labels += [Label(f"{argument.name}, as the call leaves it,", argument.dtype, argument.axes) for argument in changed]
    if evaluator.cotangents:
        for argument in (arguments[place] for place in evaluator.differentiated):
            labels.append(Label(f"the gradient of {argument.name}", argument.dtype, argument.axes))
        for name, weight in evaluator.weights.items():
            labels.append(Label(f"the gradient of {name}", operation.backend.download(weight)[1], ()))
    return labels
