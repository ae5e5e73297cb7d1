"""What `kernelmark report` costs over many rows, and how quickly its page answers. The rows are made up, and say so."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice, product
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from playwright.sync_api import sync_playwright

from kernelmark.results.parquet import SCHEMA
from kernelmark.workloads import WORKLOADS, Case

Run = tuple[str, str, list[tuple[Case, str, dict[str, int]]]]  # backend, stage, and each row's case, kernel and config
BACKENDS = ("numpy", "torch-cuda", "torch-mps", "ort", "jax-tpu", "wgpu")
KERNELS = ("plain", "tiled", "fused", "compiled")


# This runs in the page. It times each action until the next frame has been drawn, and returns the worst of each kind.
ACTIONS = """async () => {
  const worst = { filter: 0, sort: 0, search: 0 };
  const drawn = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  async function time(kind, action) {
    await drawn();
    const start = performance.now();
    action();
    await drawn();
    worst[kind] = Math.max(worst[kind], performance.now() - start);
  }
  const enter = (field, value, event) => () => {
    field.value = value;
    field.dispatchEvent(new Event(event));
  };
  const longest = Object.keys(report.tables).sort((a, b) => report.tables[b].length - report.tables[a].length)[0];
  const table = document.getElementById(`table-${longest}`);
  table.scrollIntoView();
  for (const heading of table.querySelectorAll("th button")) await time("sort", () => heading.click());
  for (const query of ["1", "ed 64", ""]) await time("search", enter(table.querySelector("input"), query, "input"));
  for (const select of document.querySelectorAll("#filters select")) {
    for (const value of [select.options[1].value, ""]) await time("filter", enter(select, value, "change"));
  }
  return Object.values(worst);
}"""


def many_runs(rows: int) -> Iterator[Run]:
    """A CI history: six backends run the quick suite again and again."""
    cases = [workload.create(params) for workload in WORKLOADS.values() for params in workload.suites["quick"]]
    entries: list[Any] = [(case, kernel, {}) for case in cases for kernel in KERNELS]
    for number in range(ceil(rows / len(entries))):
        yield BACKENDS[number % len(BACKENDS)], "run", entries


def one_sweep(rows: int) -> Iterator[Run]:
    side = ceil((rows / len(KERNELS) / 10) ** 0.5)
    sizes = product(range(1, 11), range(16, 16 * side + 1, 16), range(16, 16 * side + 1, 16))
    cases = (WORKLOADS["gram"].create({"batch": batch, "rows": m, "cols": n}) for batch, m, n in sizes)
    yield "torch-cuda", "run", list(islice(((case, kernel, {}) for case in cases for kernel in KERNELS), rows))


def two_sweeps(rows: int) -> Iterator[Run]:
    """Every row of the second is compared with one of the first."""
    yield from [*one_sweep(rows // 2)] * 2


def one_search(rows: int) -> Iterator[Run]:
    case = WORKLOADS["attention"].create({})
    blocks = [range(128, 128 * ceil(rows ** (1 / 3)) + 1, 128)] * 3
    configs = (dict(zip(("block_q", "block_kv", "block_kv_compute"), c, strict=True)) for c in product(*blocks))
    yield "jax-tpu", "trial", [(case, "splash", config) for config in islice(configs, rows)]


SHAPES: dict[str, Callable[[int], Iterator[Run]]] = {
    "many-runs": many_runs,
    "one-sweep": one_sweep,
    "two-sweeps": two_sweeps,
    "one-search": one_search,
}


def generate(shape: str, rows: int, samples: int, folder: Path) -> None:
    """Column by column, since a million `Row`s with their samples would take minutes."""
    rng = np.random.default_rng(0)
    facts: dict[Case, tuple[Any, ...]] = {}
    folder.mkdir(parents=True, exist_ok=True)
    for number, (backend, stage, entries) in enumerate(SHAPES[shape](rows)):
        fixed = {
            "schema_version": 1,
            "run_id": f"{shape}-{number}",
            "started": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=number),
            "commit": rng.bytes(6).hex(),
            "stage": stage,
            "backend": backend,
            "device": f"made-up {backend} device",
            "device_kind": "cpu" if backend == "numpy" else "gpu",
            "status": "ok",
            "timer": "host",
            "cache": "warm",
            "flags": [],
            "process_samples": [samples],
            "error_limit": 2e-5,
            "peak_flops": 1e13,
            "peak_bandwidth": 1e12,
            "details": "{}",
            "versions": json.dumps({"python": "3.12.0", "kernelmark": "0.1.0", "numpy": "2.0.0"}),
        }
        with pq.ParquetWriter(folder / f"{number}.parquet", SCHEMA, compression="zstd") as writer:
            for start in range(0, len(entries), 2000):
                cases, kernels, configs = zip(*entries[start : start + 2000], strict=True)
                for case in set(cases).difference(facts):
                    facts[case] = (case.workload, case.name, json.dumps(case.params), case.flops(), case.bytes())
                described = zip(*(facts[case] for case in cases), strict=True)
                columns: dict[str, Any] = dict(
                    zip(("workload", "case", "params", "flops", "bytes"), described, strict=True)
                )
                usual = (5e3 + np.array(columns["flops"]) / 2e3) * [
                    1 + KERNELS.index(k) if k in KERNELS else 1 for k in kernels
                ]
                noise = rng.lognormal(0, 0.06, (len(cases), 1)) * rng.lognormal(0, 0.03, (len(cases), samples))
                times = (usual[:, None] * noise).round(1)
                low, middle, high = np.percentile(times, [40, 50, 60], axis=1)
                columns |= {name: [value] * len(cases) for name, value in fixed.items()} | {
                    "kernel": kernels,
                    "config": [json.dumps(config) for config in configs],
                    "samples_ns": pa.FixedSizeListArray.from_arrays(times.ravel(), samples).cast(
                        pa.list_(pa.float64())
                    ),
                    "median_ns": middle,
                    "median_low_ns": low,
                    "median_high_ns": high,
                    "rel_error": rng.lognormal(-15, 0.5, len(cases)),
                }
                writer.write_table(
                    pa.table({name: columns.get(name, [None] * len(cases)) for name in SCHEMA.names}, SCHEMA)
                )


def measure(folder: Path, out: Path) -> str:
    """Memory is that of the command and its children together."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "kernelmark", "report", str(folder), "--out", str(out)]
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children()]))
        time.sleep(0.02)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"the report of {folder} failed")
    report = json.loads((out / "report.json").read_bytes())
    cells = [
        f"{report['summary']['rows']:,}",
        f"{report['summary']['runs']:,}",
        len(report["charts"]),
        f"{seconds:.1f} s",
        f"{peak / 1e6:,.0f} MB",
        f"{(out / 'index.html').stat().st_size / 1e6:.1f} MB",
    ]
    return " | ".join(map(str, cells))


def measure_page(out: Path) -> str:
    """The time to open the page, and its slowest filter, sort and search, in a Chromium that is kept offline."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        return " | ".join(["no Chromium"] * 4)
    quiet = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=quiet) as browser:
        page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
        page.goto((out / "index.html").as_uri(), timeout=0)
        opening_ms = page.evaluate("performance.getEntriesByType('navigation')[0].domComplete")
        return " | ".join(f"{ms / 1000:.2f} s" for ms in [opening_ms, *page.evaluate(ACTIONS)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="1000000 shows how the cost grows")
    parser.add_argument("--samples", type=int, default=200, help="in each row")
    parser.add_argument("--shape", choices=SHAPES, action="append", help="default: all")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the rows here, and reuse them")
    options = parser.parse_args()
    print("| shape | rows | runs | charts | time | peak memory | page | opening | filter | sort | search |")
    print("|---|" + "--:|" * 10)
    for shape in options.shape or SHAPES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)) / f"{shape}-{options.rows}-{options.samples}"
            if not folder.exists():
                generate(shape, options.rows, options.samples, folder.with_suffix(".part"))
                folder.with_suffix(".part").rename(folder)
            out = Path(scratch, "site")
            print(f"| {shape} | {measure(folder, out)} | {measure_page(out)} |", flush=True)


if __name__ == "__main__":
    main()
