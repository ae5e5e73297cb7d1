"""Start a worker by path, in an interpreter that may lack Kernelmark, without shadowing anything it has."""

import importlib.util
import json
import os
import sys

_PACKAGES = "KERNELMARK_WORKER_PACKAGES"


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"the worker needs Python 3.11 or later, not {sys.version.split()[0]}")
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    *descriptors, packages = sys.argv[1:]
    os.environ[_PACKAGES] = packages
    import_packages()
    enter_checkout()
    importlib.import_module("kernelmark.run.worker.main").serve(*map(int, descriptors))


def import_packages() -> None:
    for name, path in json.loads(os.environ[_PACKAGES]).items():
        spec = importlib.util.spec_from_file_location(name, path)
        if spec and spec.loader:
            sys.modules[name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)


def enter_checkout() -> None:
    """Under `ab --before-ref`, this comes before the framework, which may itself be the user's repository."""
    from kernelmark.run.checkout import CHECKOUT, Checkout

    if checkout := os.environ.get(CHECKOUT):
        from kernelmark.run.worker.redirect import Redirect

        Redirect(Checkout(**json.loads(checkout))).start()


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":  # a kernel has spawned a process, which will import the kernel's file
    import_packages()
    enter_checkout()
