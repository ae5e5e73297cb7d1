"""A reference function, with what Kernelmark must know of its arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from kernelmark.backend import Array, Binder, Call
from kernelmark.backends.reference import ReferenceBackend
from kernelmark.errors import WrongStructure
from kernelmark.operations.nesting import keys, leaves
from kernelmark.registry import Plan

Seed = tuple[int, int]  # the case's, and the draw's number


@dataclass(frozen=True, kw_only=True)
class Argument:
    """One array that the operation takes."""

    name: str
    dtype: str
    axes: tuple[str, ...] = ()  # their names, where they have any
    varied: bool = False  # whether a draw may change its signs and its scale
    differentiated: bool = False  # whether the backward pass gives its gradient
    written: bool = False  # whether a kernel may overwrite it


@dataclass(frozen=True, kw_only=True)
class Operation:
    reference: Callable[..., Any]
    backend: ReferenceBackend  # that can run the reference; a kernel's may be another
    arguments: Sequence[Argument]
    values: Callable[[Seed], Sequence[NDArray[Any]]]  # of each argument, drawn as the user would draw them
    # From the arrays to the function's arguments, which may also hold scalars and lists.
    assemble: Callable[[Sequence[Array]], Sequence[Any]] = tuple
    keywords: Sequence[str] = ()  # the names by which the last of those are passed
    signed: bool = False  # whether `values` already gives every varied argument both signs
    written_cotangents: bool = False  # whether a backward pass may overwrite the gradients that it is given
    keeps_dtype: bool = False  # whether an output that follows the inputs' dtype must have the case's
    ties: Callable[..., Any] | None = None  # from an integer output and the arguments to what must agree
    flops: int | None = None  # of the forward pass, where the user states them

    def apply(self, function: Callable[..., Any], arrays: Sequence[Array]) -> Any:
        """Call a function as the reference is called, with these arrays in their places."""
        given = self.assemble(arrays)
        count = len(given) - len(self.keywords)
        return function(*given[:count], **dict(zip(self.keywords, given[count:], strict=True)))


@dataclass(frozen=True, kw_only=True)
class Signature:
    """What one call of the reference has shown about its results."""

    single: bool = False  # whether it returns just one array
    keys: tuple[str, ...] = ()  # of the dicts that it returns
    in_place: tuple[int, ...] = ()  # the arguments that it changes, which count as further outputs

    def require_keys(self, result: Any) -> None:
        """Outputs are matched by position once they are flat, so one under another name would pass."""
        found = keys(result)
        if tuple(found) != self.keys:
            raise WrongStructure(f"it returns {_in_words(found)}, and the reference {_in_words(self.keys)}")


def _in_words(names: Sequence[str]) -> str:
    return f"a dict with the keys {', '.join(map(repr, names))}" if names else "no dict"


def forward_binder(operation: Operation, signature: Signature, plan: Plan) -> Binder:
    """Binds the arrays to a call that returns one array, or a flat tuple of all the outputs."""

    def bind(*arrays: Array) -> Call:
        call = operation.apply(plan.with_inputs, arrays)
        if signature.single and not signature.in_place:
            return call  # nothing of ours is timed
        changed = [arrays[position] for position in signature.in_place]
        is_first_call = True

        def flattened() -> tuple[Array, ...]:
            nonlocal is_first_call
            result = call()
            if is_first_call:  # later ones are timed
                signature.require_keys(result)
                is_first_call = False
            # To return an argument that was changed in place is the same as to return nothing.
            returned = [leaf for leaf in leaves(result) if not any(leaf is array for array in changed)]
            return (*returned, *changed)

        return flattened

    return bind
