"""`ab --before-ref`: each side runs its own code, and the repository stays as it was."""

import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

from kernelmark.cli.change_tables import change_sections
from kernelmark.errors import UsageError
from kernelmark.results.compare import compare
from kernelmark.run.checkout import CHECKOUT
from kernelmark.run.control.ab import ab
from kernelmark.run.control.revision import checked_out
from kernelmark.run.record.listener import Listener
from kernelmark.run.request import Interpreter, Request

HEADER = "import kernelmark\nimport numpy as np\n"
# As setuptools' editable finder does, it comes last and knows one package by its absolute path.
FINDER = """
import importlib.util
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "pkg":
            return importlib.util.spec_from_file_location(name, TREE + "/src/pkg/__init__.py")
sys.meta_path.append(Finder)
"""
PTH = "sys.path.append(TREE + '/src')"
STRICT = "sys.path.append(TREE + '/build/links')"


def git(*arguments):
    options = ["user.name=Ada", "user.email=ada@example.com", "protocol.file.allow=always", "commit.gpgsign=false"]
    command = ["git", *(word for option in options for word in ("-c", option)), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))


def commit(files):
    write(files)
    git("add", ".")
    git("commit", "-m", "A change")
    return git("rev-parse", "HEAD")


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def copies():
    return list(Path(tempfile.gettempdir()).glob("kernelmark-revision-*"))


@pytest.fixture(autouse=True)
def tree(_own_folder, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    git("init", "-b", "main", "tree")
    monkeypatch.chdir("tree")
    commit({"src/pkg/__init__.py": "", "src/pkg/side.py": "NAME = 'old'", ".gitignore": "build\n_version.py\n"})
    write({"src/pkg/side.py": "NAME = 'new'"})
    return Path.cwd()


def on_before_side(revision, install, code):
    """What some code prints in a Python that starts as a worker does."""
    start = "from kernelmark.run.worker.boot import enter_checkout; enter_checkout()"
    script = "\n".join([f"import sys; TREE = {revision.checkout.tree!r}", install, start, code])
    environment = os.environ | {CHECKOUT: json.dumps(vars(revision.checkout))}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def caught(statement):
    return f"try:\n    {statement}\nexcept Exception:\n    pass"


@pytest.mark.parametrize("install", [PTH, FINDER, STRICT], ids=["pth", "finder", "strict"])
def test_an_editable_install_leads_to_the_revision(tree, monkeypatch, install):
    write({"src/pkg/added.py": ""})
    Path("build/links/pkg").mkdir(parents=True)
    for file in Path("src/pkg").iterdir():
        Path("build/links/pkg", file.name).symlink_to(file.resolve())
    monkeypatch.chdir("build")  # a subfolder that the revision lacks
    with checked_out("HEAD") as revision:
        code = caught("import pkg.added") + "\nimport pkg.side; print(pkg.side.NAME, 'pkg.added' in sys.modules)"
        assert on_before_side(revision, install, code) == "old False"
        revision.require_own_code(before_failed=False)
        with pytest.raises(UsageError, match=r"needs \.\./src/pkg/added\.py"):
            revision.require_own_code(before_failed=True)


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("import runpy; runpy.run_path(TREE + '/src/pkg/side.py')", "would use the working tree's src/pkg/side.py"),
        ("import os; os.system(f'true {TREE}/src/pkg/side.py')", "would use the working tree's src/pkg/side.py"),
        ("import pkg._version", "pass --share src/pkg/_version.py"),
        ("import pkg.native", "pass --share src/pkg/native"),
        ("import pkg.side", "pass --share src/pkg/side"),  # the working tree has it compiled
        ("open('build/data.txt')", "pass --share build/data.txt"),
    ],
)
def test_what_the_revision_lacks_is_refused_even_if_the_code_goes_on(statement, complaint):
    built = ["src/pkg/_version.py", "build/data.txt"]
    write(dict.fromkeys(built + [f"src/pkg/{name}{EXTENSION_SUFFIXES[0]}" for name in ("native", "side")], ""))
    with checked_out("HEAD") as revision:
        on_before_side(revision, PTH, caught(statement))
        with pytest.raises(UsageError, match=complaint):
            revision.require_own_code(before_failed=False)


def test_a_shared_file_is_the_working_trees():
    write({"src/pkg/_version.py": "NUMBER = 7"})
    with checked_out("HEAD", ["src/pkg/_version.py"]) as revision:
        code = "from pkg import _version, side; print(_version.NUMBER, side.NAME)"
        assert on_before_side(revision, FINDER, code) == "7 old"
        revision.require_own_code(before_failed=True)
    with pytest.raises(UsageError, match="inside the repository"), checked_out("HEAD", [".."]):
        pass


def test_a_copy_installed_from_the_repository_is_refused(tree):
    origin = json.dumps({"url": tree.as_uri(), "dir_info": {}})
    info = "../packages/pkg-1.dist-info"
    write({"../packages/pkg.py": "", f"{info}/direct_url.json": origin, f"{info}/RECORD": "pkg.py,,\n"})
    install = "import site; site.USER_SITE = TREE + '/../packages'; sys.path.append(site.USER_SITE)"
    with checked_out("HEAD") as revision:
        on_before_side(revision, install, caught("import pkg"))
        with pytest.raises(UsageError, match="install it in editable mode"):
            revision.require_own_code(before_failed=False)


def test_an_editable_install_of_another_checkout_is_refused():
    git("clone", ".", "../other")
    with checked_out("HEAD") as revision:
        on_before_side(revision, "sys.path.append(TREE + '/../other/src')", caught("import pkg"))
        with pytest.raises(UsageError, match="from another checkout"):
            revision.require_own_code(before_failed=False)


def test_the_copy_has_submodules_hidden_files_links_and_lfs_contents(tree):
    def pointer(text):
        digest = hashlib.sha256(text.encode()).hexdigest()
        return digest, f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(text)}\n"

    git("clone", ".", "../library")
    git("submodule", "add", tree.parent / "library", "vendor")
    Path("absolute").symlink_to(tree / "src/pkg/side.py")
    Path("outside").symlink_to("../library")
    pointers = {name: pointer(name)[1] for name in ("kept", "stored", "lost")}
    commit({".gitattributes": "src export-ignore\n", "src/pkg/side.py": "committed", **pointers})
    digest = pointer("stored")[0]
    write({"kept": "kept", "stored": "new", "lost": "new", "src/pkg/side.py": "new", "vendor/src/pkg/side.py": "new"})
    write({f".git/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}": "stored"})

    with checked_out("HEAD") as revision:
        old = "NAME = 'old'"
        expected = {"absolute": "committed", "vendor/src/pkg/side.py": old, "outside/src/pkg/side.py": old}
        for name, text in (expected | {"kept": "kept", "stored": "stored"}).items():
            assert Path(revision.checkout.folder, name).read_text() == text
        on_before_side(revision, "", caught("open('lost')"))
        with pytest.raises(UsageError, match="needs lost, but Git LFS hasn't fetched"):
            revision.require_own_code(before_failed=False)

    git("update-index", "--cacheinfo", f"160000,{'1' * 40},vendor")
    git("commit", "-m", "Move the submodule")
    with pytest.raises(UsageError, match="the submodule vendor lacks"), checked_out("HEAD"):
        pass
    assert not copies()


def test_a_revision_that_is_not_there_is_named(tree, monkeypatch):
    commit({})
    git("clone", "--depth=1", tree.as_uri(), "../shallow")
    for folder, complaint in [(".", "knows no revision"), ("../shallow", "shallow clone"), ("..", "can't read the")]:
        monkeypatch.chdir(tree / folder)
        with pytest.raises(UsageError, match=complaint), checked_out("HEAD~5"):
            pass


def test_no_copy_outlives_a_killed_run(tree):
    untouched = snapshot(tree)
    script = """
        import os
        from kernelmark.run.control.revision import checked_out
        with checked_out("HEAD"):
            os.killpg(0, 9)
    """
    assert (
        subprocess.run([sys.executable, "-c", textwrap.dedent(script)], process_group=0).returncode == -signal.SIGKILL
    )
    deadline = time.monotonic() + 30
    while copies() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not copies()
    assert snapshot(tree) == untouched


def test_an_abandoned_copy_is_removed_and_one_in_use_is_not():
    write({"../temporary/kernelmark-revision-abandoned/locked": ""})
    with checked_out("HEAD"), checked_out("HEAD"):
        assert len(copies()) == 2
    assert not copies()


def workload(name, sizes, body="x + x"):
    return f"@kernelmark.workload(inputs={{'x': 'n'}}, sizes={{'n': {sizes}}})\ndef {name}(x): return {body}\n"


def kernel(name, workload, body="x * 2", options=""):
    return f"@kernelmark.kernel({workload!r}, {options})\ndef {name}(case, **options): return lambda x: {body}\n"


def test_all_that_is_new_or_gone_is_named(tree, monkeypatch):
    old = HEADER + workload("double", [8, 9]) + kernel("kept", "double") + kernel("dropped", "double")
    first = commit({"bench/a.py": old, "bench/gone.py": HEADER + workload("gone", 8) + kernel("mine", "gone")})
    new = HEADER + workload("double", [8, 10], "2 * x") + kernel("kept", "double", options="space={'tile': [1, 2]}")
    write({"bench/a.py": new + kernel("added", "double", "x * 3"), "bench/fresh.py": HEADER + workload("fresh", 8)})
    Path("bench/gone.py").unlink()
    monkeypatch.chdir("bench")
    monkeypatch.setattr("kernelmark.run.plan.cases.Task.timed", False)
    notes, listener = [], Listener()
    listener.note = notes.append

    request = Request(load=["."], config={"tile": [2]}, out=tree.parent / "out")
    rows = ab(request, Interpreter(), Interpreter(), listener=listener, before_ref="HEAD")
    found = {(c.row.workload, c.row.params["n"], c.row.kernel): (c.verdict, c.fails_gate) for c in compare(rows, rows)}
    assert found["double", 8, "kept"] == ("unchanged", False)
    assert found["double", 8, "added"] == ("new", True)
    assert found["double", 10, "kept"] == found["fresh", 8, "reference"] == ("new", False)
    assert found["double", 8, "dropped"] == found["double", 9, "kept"] == ("missing", True)
    assert found["gone", 8, "reference"] == ("missing", True)
    assert {"The workload fresh is new.", "The workload gone is gone."} <= set(notes)
    for words in ("fresh.py is new", "gone.py is gone", "kept has no option tile", "the inputs of double changed"):
        assert words in "\n".join(notes)
    assert {(row.stage, row.commit) for row in rows} == {("before", first[:12]), ("after", f"{first[:12]}-dirty")}
    *_, ending = change_sections(compare([], rows), stats=False)
    assert ending.notes[0].startswith("Nothing was compared")


def test_a_before_side_that_fails_for_want_of_a_file_does_not_pass_as_fixed(tree, monkeypatch):
    commit({"kernels.py": HEADER + workload("double", 8) + kernel("mine", "double", "x * int(open('factor').read())")})
    write({"factor": "2"})
    monkeypatch.setattr("kernelmark.run.plan.cases.Task.timed", False)
    with pytest.raises(UsageError, match="pass --share factor"):
        ab(Request(load=["kernels.py"], kernels=["mine"]), Interpreter(), Interpreter(), before_ref="HEAD")


def test_the_documented_workflow_stops_a_slower_pull_request(root, tree, monkeypatch):
    workflow = re.search(r"```yaml\n(.*?)```", (root / "docs/comparing.md").read_text(), re.DOTALL)[1]
    depth, script = re.search(r"fetch-depth: (\d+)", workflow)[1], workflow.partition("- run: |\n")[2]
    module = "import time\ndef gram(x):\n    time.sleep({})\n    return x @ x.T\n"
    kernels = HEADER + "from pkg.fast import gram\n" + kernel("mine", "gram", "gram(x)")
    base = commit({"bench/kernels.py": kernels, "src/pkg/fast.py": module.format(0.001)})
    git("switch", "-c", "change")
    commit({"src/pkg/fast.py": module.format(0.03)})
    git("switch", "main")
    git("merge", "--no-ff", "--no-edit", "change")
    clone, summary = tree.parent / "clone", tree.parent / "summary"
    git("clone", f"--depth={depth}", tree.as_uri(), clone)
    os.utime(clone / "bench/kernels.py", (1, 1))  # which tempts git to refresh its index
    untouched = snapshot(clone)

    # The path stands in for the step that installs, which would need a package index.
    monkeypatch.setenv("PYTHONPATH", str(clone / "src"), prepend=os.pathsep)
    monkeypatch.setenv("RUNNER_TEMP", str(tree.parent))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    one_case = "--kernel mine --set rows=8 --set cols=8"
    command = f'kernelmark() {{ "{sys.executable}" -m kernelmark "$@" {one_case}; }}\n{script}'
    done = subprocess.run(["bash", "-e", "-c", command], cwd=clone, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "| slower |" in summary.read_text(), done.stderr
    assert f"| commit | {base[:12]} | {git('rev-parse', 'HEAD')[:12]} |" in summary.read_text()
    assert snapshot(clone) == untouched
    assert not copies()
