"""Search over a kernel's configurations.

`kernelmark.tune(...)` calls `tuner.tune`. Importing any module here binds the name `kernelmark.tune` to this package,
so a plain function of that name would be replaced. The package is made callable instead.
"""

import sys
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        from kernelmark.tune.tuner import tune

        return tune(*arguments, **options)


sys.modules[__name__].__class__ = _CallablePackage
