"""What users install, away from the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

UV = [sys.executable, "-m", "uv", "--quiet"]


def test_a_git_install_runs_and_reports(root):
    subprocess.run([*UV, "venv", "--python", sys.executable, "env"], check=True)
    lock = root / "shared/requirements.lock"
    subprocess.run(
        [*UV, "pip", "install", "--python", "env/bin/python", "-c", lock, f"git+{root.as_uri()}"], check=True
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    for arguments in (["run", "gram", "--set", "rows=8"], ["report"]):
        subprocess.run(["env/bin/kernelmark", *arguments], check=True, env=environment)
    assert "rows=8" in Path("reports/site/index.html").read_text()


@pytest.mark.parametrize("package", [".", "torch-cuda", "torch-mps", "ort", "jax-tpu", "wgpu"])
def test_a_wheel_holds_every_source_file(root, package):
    project, sources = (root, "shared") if package == "." else (root / "packages" / package, "src")
    subprocess.run([*UV, "build", "--wheel", "--out-dir", "dist", project], check=True)
    (folder,) = (project / sources).glob("kernelmark*")
    wanted = {str(f.relative_to(folder.parent)) for f in folder.rglob("*") if f.is_file() and f.suffix != ".pyc"}
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        assert wanted <= set(wheel.namelist())
