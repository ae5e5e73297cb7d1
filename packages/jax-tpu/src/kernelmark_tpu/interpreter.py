"""Notice when a kernel runs in Pallas's interpreter without saying so, since its time would mean nothing."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
from jax.experimental import pallas


class Watch:
    """JAX has no hook for this, so it wraps `pallas_call`. Kernels that are compiled pass through untouched."""

    def __init__(self, on_tpu: bool) -> None:
        self._seen = False
        original = pallas.pallas_call

        @wraps(original)
        def pallas_call(*arguments: Any, **options: Any) -> Any:
            function = original(*arguments, **options)
            return function if on_tpu and not options.get("interpret") else self._noticed(function)

        pallas.pallas_call = pallas_call

    def _noticed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            self._seen = True
            return function(*arguments)

        return call

    def take(self) -> bool:
        """Whether one has been traced since this was last asked."""
        seen, self._seen = self._seen, False
        if seen:
            jax.clear_caches()  # or the next kernel to use the same jitted function would not be traced
        return seen
