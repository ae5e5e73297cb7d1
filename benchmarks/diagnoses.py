"""What a user would see of each localised fault in the corpus, for a reader who must name the fault from that alone.

The kernels are numbered in a shuffled order, and only their failed rows are printed. The key, with each number's kernel
and fault, goes to a file of its own, so that the output can be labelled blind. This script gives no score.
"""

import argparse
import json
import random
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.corpus import FAULTS, Fault
from benchmarks.corpus.running import run_kernelmark
from kernelmark.cli.run_tables import run_sections
from kernelmark.cli.terminal_tables import show_in_terminal
from kernelmark.results.row import Row


def failed_rows(fault: Fault, alias: str) -> list[Row]:
    with tempfile.TemporaryDirectory() as out:  # wrong on purpose, so these rows stay out of the user's results
        rows = [row for row in run_kernelmark([fault], out) if row.failed]
    return [
        replace(
            row,
            kernel=alias,
            command=row.command and row.command.replace(fault.name, alias),
            diagnosis=row.diagnosis | {"stack": []},  # which would show the kernel's source
        )
        for row in rows
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--key", type=Path, required=True, metavar="FILE.json", help="where the key goes")
    parser.add_argument("--seed", type=int, help="of the order; by default a new one, so that no reader can know it")
    arguments = parser.parse_args()

    faults = [fault for fault in FAULTS if fault.localised]
    random.Random(arguments.seed).shuffle(faults)
    numbered = {f"kernel_{number:02}": fault for number, fault in enumerate(faults, 1)}
    key = {alias: {"kernel": fault.name, "fault": fault.statement} for alias, fault in numbered.items()}
    arguments.key.write_text(json.dumps(key, indent=2) + "\n")

    for alias, fault in numbered.items():
        print(f"===== {alias} =====", flush=True)
        if rows := failed_rows(fault, alias):
            show_in_terminal(run_sections(rows, stats=False))
        else:
            print("No row failed.\n")


if __name__ == "__main__":
    main()
