"""Count a call's arithmetic by torch's own formulas, which cover products, convolutions and attention.

`FlopCounterMode` has the same formulas, but its hooks on modules fail under `torch.autograd.grad`.
"""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from kernelmark.backend import Call
from kernelmark.backends.torch.float64 import running_eagerly


class _Counter(TorchDispatchMode):
    flops = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or torch would import its compiler, which takes seconds, only to keep it out of this class."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        if formula := flop_registry.get(getattr(operator, "overloadpacket", None)):
            self.flops += formula(*args, **kwargs or {}, out_val=result)
        return result


def count_flops(call: Call) -> int:
    with running_eagerly(), _Counter() as counter:
        call()
    return counter.flops
