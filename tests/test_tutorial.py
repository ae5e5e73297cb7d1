"""The README's example and the tutorial, run from the pages themselves. Also what the pages point to."""

import os
import re
import subprocess
import sys
from pathlib import Path

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)
DEPENDS_ON_THE_MACHINE = re.compile(r"\d [nµm]?s\b|speed-up|timer|^(stalls|starved|drift):")


def blocks(page):
    return BLOCK.findall(page.read_text())


def shell(command, statuses=(0,)):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    identity = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    environment = {**os.environ, **identity, "GIT_CONFIG_GLOBAL": os.devnull, "PATH": path}
    done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode in statuses, done.stdout + done.stderr
    return done.stdout


def python(source):
    Path("example.py").write_text(source)
    return shell("python example.py")


def edit(file, diff):
    old, new = (line[1:] for line in diff.splitlines())
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def assert_shows(printed, shown):
    steady = [line for line in shown.splitlines() if line and not DEPENDS_ON_THE_MACHINE.search(line)]
    assert steady
    for line in steady:
        assert " ".join(line.split()) in " ".join(printed.split())


def test_the_readme_s_example(root):
    (_, source), (_, shown), *_ = blocks(root / "README.md")
    printed = python(source)
    assert_shows(printed, shown)
    assert re.search(r"^mine +[\d.]+ [µm]s ", printed, re.M)


def test_the_tutorial(root):
    steps, kernel_file = (text.rstrip() for _, text in blocks(root / "docs/tutorial.md")), Path("norms.py")
    kernel_file.write_text(next(steps))
    assert_shows(shell(next(steps), statuses=[1]), shown=next(steps))

    edit(kernel_file, next(steps))
    assert "checked" in shell(next(steps))

    shell(next(steps))
    edit(kernel_file, next(steps))
    gate, _ = next(steps), next(steps)
    compared = shell(f"{gate} --processes 2", statuses=[0, 1])  # two pairs are quick, but may settle no verdict
    assert re.search(r"^blocked +[\d.]+ [µm]s +[\d.]+ [µm]s ", compared, re.M)
    shell(next(steps))

    tune, _ = next(steps), next(steps)
    assert "Exported: 1 configuration" in shell(f"{tune} --set rows=512 --config block=256")
    picking, _ = steps
    assert re.fullmatch(r"\{'block': (16|256)\}\n", python(picking))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_manual_s_links_lead_somewhere(root):
    broken = []
    for page in [*root.glob("*.md"), *root.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_files_that_the_internals_page_names_exist(root):
    page, package = (root / "docs/internals.md").read_text(), root / "shared/kernelmark"
    named = re.findall(r"`(\w+/[\w/]*\.py)`", page)
    assert named
    assert [path for path in named if not (package / path).exists()] == []
