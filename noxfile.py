"""Every job in the repository. Bare `nox` runs the CPU, then each ecosystem whose hardware is here, then the report."""

import hashlib
import os
import platform
import re
import runpy
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import nox

nox.needs_version = ">=2025.5.1"
nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"

PYTHON = Path(".python-version").read_text().strip()

HAS_NVIDIA = shutil.which("nvidia-smi") is not None
HAS_APPLE = (platform.system(), platform.machine()) == ("Darwin", "arm64")
HAS_GPU = HAS_NVIDIA or HAS_APPLE or any(Path("/dev/dri").glob("renderD*"))
HAS_TPU: bool = runpy.run_path("packages/jax-tpu/src/kernelmark_tpu/pci.py")["has_tpu"]()


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


@dataclass(frozen=True)
class Ecosystem:
    backend: str
    present: bool  # whether this machine has its hardware
    oldest_macos: int = 0  # for which the locked framework has a wheel
    oldest_arm_glibc: tuple[int, int] = (0, 0)  # likewise, on aarch64 Linux

    def obstacle(self) -> str | None:
        """Why the lock can't be installed here, if it can't."""
        macos, glibc = platform.mac_ver()[0], platform.libc_ver()[1]
        if macos and release(macos) < (self.oldest_macos,):
            return f"the locked {self.backend} packages need macOS {self.oldest_macos} or later, and this is {macos}"
        if glibc and platform.machine() == "aarch64" and release(glibc) < self.oldest_arm_glibc:
            needed = ".".join(map(str, self.oldest_arm_glibc))
            return f"the locked {self.backend} packages need glibc {needed} or later, and this is {glibc}"
        return None

    @property
    def folder(self) -> Path:
        return Path("shared") if self.backend == "numpy" else Path("packages", self.backend)

    @property
    def projects(self) -> list[str]:
        return ["."] if self.backend == "numpy" else [".", str(self.folder)]


ECOSYSTEMS = {
    "cpu": Ecosystem("numpy", present=True),
    "cuda": Ecosystem("torch-cuda", HAS_NVIDIA, oldest_macos=14),
    "mps": Ecosystem("torch-mps", HAS_APPLE, oldest_macos=14),
    "ort": Ecosystem("ort", HAS_NVIDIA, oldest_macos=14, oldest_arm_glibc=(2, 34)),
    "tpu": Ecosystem("jax-tpu", HAS_TPU),
    "wgpu": Ecosystem("wgpu", HAS_GPU),
}
CORE = ECOSYSTEMS["cpu"]


def cannot_run(session: nox.Session, reason: str) -> None:
    """End a session. That is an error if the user asked for it by name, and a skip if bare `nox` chose it."""
    options_that_choose = ("-s", "-e", "-k", "-t", "--session", "--keywords", "--tags")
    if "NOXSESSION" in os.environ or any(argument.startswith(options_that_choose) for argument in sys.argv):
        session.error(reason)
    session.skip(reason)


def require_webgpu_adapter(session: nox.Session) -> None:
    """A server often has a GPU with only its compute driver, which WebGPU can't use."""
    count = "from kernelmark_wgpu.adapter import available; print(len(available()), 'adapters')"
    printed = session.run("python", "-c", count, silent=True, log=False)
    if "0 adapters" in str(printed).splitlines():
        cannot_run(session, "WebGPU found no adapter; install the GPU's Vulkan driver, or mesa-vulkan-drivers")


def install(session: nox.Session, ecosystem: Ecosystem, *extras: str) -> None:
    """Sync the session's environment with a lock, unless it already is."""
    if obstacle := ecosystem.obstacle():
        cannot_run(session, f"{obstacle}; `pip install . ./{ecosystem.folder}` may find older ones")
    lock = ecosystem.folder / "requirements.lock"
    added = [*extras, *shlex.split(os.environ.get("KERNELMARK_WITH", ""))]
    if ecosystem.backend == "jax-tpu" and HAS_TPU:  # libtpu is not on every mirror, so it can't be locked
        added += [f"jax[tpu]=={version}" for version in re.findall(r"^jax==(\S+)", lock.read_text(), re.M)]
    sources = [lock, *(Path(project, "pyproject.toml") for project in ecosystem.projects)]
    state = hashlib.sha256(repr((added, Path.cwd(), [path.read_text() for path in sources])).encode()).hexdigest()
    stamp = Path(session.virtualenv.location, "kernelmark.stamp")
    session.env["PYTHONDONTWRITEBYTECODE"] = None  # or every worker would compile its framework again
    if not stamp.exists() or stamp.read_text() != state:
        stamp.unlink(missing_ok=True)
        session.run_install("uv", "pip", "sync", "--quiet", "--require-hashes", str(lock), external=True)
        session.install("--no-deps", *(f"--editable={project}" for project in ecosystem.projects))
    if added:  # each time, since the user's own package may have changed
        session.install(*added)
    stamp.write_text(state)


def device_session(name: str, ecosystem: Ecosystem) -> None:
    def run(session: nox.Session) -> None:
        install(session, ecosystem)
        if name == "wgpu" and not session.posargs:
            require_webgpu_adapter(session)
        arguments = session.posargs
        if not arguments or arguments[0] not in ("run", "ab", "tune", "list", "doctor", "compare", "show", "report"):
            arguments = ["run", *arguments]
        # nox would merge standard error into standard output, which `--format json` must have to itself.
        session.run("kernelmark", *arguments, env={"KERNELMARK_BACKEND": ecosystem.backend}, stderr=None)
        if name == "tpu" and not HAS_TPU and not session.posargs:
            session.run("python", "-m", "kernelmark_tpu.lower")

    run.__doc__ = f"Check and time the {ecosystem.backend} kernels. Options or a subcommand follow `--`."
    nox.session(name=name, python=PYTHON, default=ecosystem.present)(run)


for name, ecosystem in ECOSYSTEMS.items():
    device_session(name, ecosystem)


@nox.session(python=PYTHON)
def report(session: nox.Session) -> None:
    """Merge the stored runs into reports/site."""
    install(session, CORE)
    session.run("kernelmark", "report", *session.posargs)


@nox.session(python=PYTHON, default=False)
@nox.parametrize("name", [nox.param(name, id=name) for name in ECOSYSTEMS])
def tests(session: nox.Session, name: str) -> None:
    """Test the shared code, and each package in its own environment."""
    ecosystem = ECOSYSTEMS[name]
    install(session, ecosystem)
    paths = "tests" if ecosystem is CORE else f"{ecosystem.folder / 'tests'} tests/released/test_manual.py"
    session.run(
        "pytest",
        "-q",
        "-n",
        "auto",
        "--maxprocesses=4",
        "--dist=worksteal",
        "-o",
        f"testpaths={paths}",
        *session.posargs,
    )


@nox.session(python=PYTHON, default=False)
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and mypy and import-linter on the source."""
    install(session, CORE)
    sources = [str(path) for path in sorted(Path("packages").glob("*/src"))]
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    packages = [str(path) for source in sources for path in Path(source).glob("kernelmark_*")]
    session.run("mypy", "shared/kernelmark", *packages, "benchmarks", "noxfile.py")
    session.run("lint-imports", "--no-logo", env={"PYTHONPATH": os.pathsep.join(sources)})


@nox.session(python=PYTHON, default=False)
def lock(session: nox.Session) -> None:
    """Write the hash locks: all, or those of the sessions named. Other arguments, such as --upgrade, go to uv."""
    options = [argument for argument in session.posargs if argument not in ECOSYSTEMS]
    for name in [name for name in ECOSYSTEMS if name in session.posargs] or ECOSYSTEMS:
        ecosystem = ECOSYSTEMS[name]
        groups = ["--group=dev", "--extra=dask"] if ecosystem is CORE else ["--group=test"]
        session.run(
            *("uv", "pip", "compile", "--quiet", "--universal", "--generate-hashes", "--no-header", "--no-annotate"),
            *(f"--python-version={PYTHON}", "--no-emit-package=kernelmark", *groups, *options),
            *(str(Path(project, "pyproject.toml")) for project in ecosystem.projects),
            f"--output-file={ecosystem.folder / 'requirements.lock'}",
            external=True,
        )


@nox.session(python=PYTHON, default=False)
def bench(session: nox.Session) -> None:
    """Measure Kernelmark itself: all of benchmarks/, or the one named after `--`, with its options."""
    name, *options = session.posargs or [""]
    install(session, CORE, *{"search": ["optuna", "kernel-tuner"], "faults": ["torch"], "": ["torch"]}.get(name, []))
    of_the_checks = ["verdicts", "ab", "gate", "faults"]
    of_speed = ["checking", "harness", "overhead", "features", "report", "export", "kernels", "sizes"]
    for benchmark in [name] if name else [*of_the_checks, *of_speed]:
        session.run("python", "-m", f"benchmarks.{benchmark}", *options)
