"""Keep the interpreter's own faults from being blamed on a kernel.

It holds bfloat16 values as 16-bit integers, and then adds and multiplies those integers. It also truncates where it
should round. So each operation on bfloat16 is done here in float32 and rounded, as a GPU does it. What can't be done
that way, and what the interpreter lacks altogether, is declined.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import TensorHandle

from kernelmark.errors import Unsupported
from kernelmark_cuda.interpreter import libdevice

Operation = Callable[..., Any]

# Operations whose names have these words move bits or convert them, and do no arithmetic.
_NO_ARITHMETIC = ("load", "store", "descriptor", "bitcast", "int_cast", "_to_", "fp_ext", "fp_trunc", "dot_scaled")
_QUIET_NAN = 0x7FC0


def _decline(what: str, *arguments: Any, **options: Any) -> NoReturn:
    raise Unsupported(f"Triton's interpreter can't compute {what}; it needs a GPU")


def _is_bfloat16(value: Any) -> bool:
    return isinstance(value, TensorHandle) and value.data.dtype == np.uint16 and value.dtype.scalar.is_bf16()


def _widened(value: Any) -> Any:
    """bfloat16 is the upper half of float32. Anything else is returned as it is."""
    if not _is_bfloat16(value):
        return value
    return TensorHandle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def _rounded(value: Any, toward_zero: bool = False) -> Any:
    """float32 to the nearest bfloat16, with ties to even. Anything else is returned as it is."""
    if isinstance(value, tuple):
        return tuple(map(_rounded, value))
    if not isinstance(value, TensorHandle) or value.data.dtype != np.float32:
        return value
    bits = value.data.view(np.uint32)
    if not toward_zero:
        bits = bits + 0x7FFF + (bits >> 16 & 1)
    return TensorHandle(np.where(np.isnan(value.data), _QUIET_NAN, bits >> 16).astype(np.uint16), tl.bfloat16)


def _in_float32(name: str, operation: Operation) -> Operation:
    def repaired(*arguments: Any, **options: Any) -> Any:
        if not any(map(_is_bfloat16, arguments)):
            return operation(*arguments, **options)
        if "atomic" in name:
            _decline("atomic operations on bfloat16")
        result = operation(*map(_widened, arguments), **options)
        return result if name == "create_dot" else _rounded(result)  # a product keeps its accumulator's dtype

    return repaired


def _through_float32(convert: Operation) -> Operation:
    def repaired(source: Any, target: Any, *rounding: Any) -> Any:
        to_bfloat16 = target.scalar.is_bf16()
        if not to_bfloat16 and not _is_bfloat16(source):
            return convert(source, target, *rounding)
        value, wanted = _widened(source), tl.float32 if to_bfloat16 else target.scalar
        if value.dtype.scalar != wanted:
            value = convert(value, wanted, *rounding)
        toward_zero = any(mode is not None and mode.name == "RTZ" for mode in rounding)
        return _rounded(value, toward_zero) if to_bfloat16 else value

    return repaired


def _refusing_bfloat16(check: Operation) -> Operation:
    """A GPU rounds a bfloat16 sum at each step of a tree, whose shape only its compiler knows."""

    def repaired(reduction: Any, tensors: Any) -> None:
        check(reduction, tensors)
        if any(tensor.dtype.is_bf16() for tensor in tensors):
            _decline("a reduction or scan that accumulates in bfloat16")

    return repaired


def _with_float_arguments(convert: Operation) -> Operation:
    """On a GPU a float argument is a float32 scalar, with such methods as `to`. The interpreter leaves it Python's."""

    def repaired(argument: Any) -> Any:
        if isinstance(argument, float):
            return tl.tensor(TensorHandle(np.array([argument], np.float32), tl.float32), tl.float32)
        return convert(argument)

    return repaired


def _passing_on_refusals(launch: Operation) -> Operation:
    """The interpreter wraps every exception in one of its own, which would make a refusal an `error`."""

    def repaired(*arguments: Any, **options: Any) -> Any:
        try:
            return launch(*arguments, **options)
        except InterpreterError as error:
            cause = error.__cause__
            while isinstance(cause, InterpreterError):
                cause = cause.__cause__
            if isinstance(cause, Unsupported):
                raise cause from None
            raise

    return repaired


@cache
def repair() -> None:
    builder = interpreter.interpreter_builder
    for name in dir(builder):
        if name.startswith("create_") and not any(word in name for word in _NO_ARITHMETIC):
            setattr(builder, name, _in_float32(name, getattr(builder, name)))
    builder.cast_impl = _through_float32(builder.cast_impl)
    builder.create_fp_to_fp = _through_float32(builder.create_fp_to_fp)
    builder.get_bf16 = lambda value: _rounded(builder.get_fp32(value))
    reductions = interpreter.ReduceScanOpInterface
    reductions.check_tensor = _refusing_bfloat16(reductions.check_tensor)

    builder.create_inline_asm = partial(_decline, "inline assembly")
    libdevice.provide()
    interpreter._implicit_cvt = _with_float_arguments(interpreter._implicit_cvt)
    interpreter.GridExecutor.__call__ = _passing_on_refusals(interpreter.GridExecutor.__call__)
