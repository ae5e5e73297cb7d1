"""What a reader sees first: the counts of faults, and what was measured on which hardware."""

from kernelmark.report.compose import Report
from kernelmark.report.model import Record, Tile
from kernelmark.report.wording import count, joined, threads


def _sentence(tile: Tile) -> str:
    doubts = [f"{len(doubt.rows):,} {doubt.label}" for doubt in tile.doubts if len(doubt.rows)]
    number = len(tile.count.rows)
    if tile.basis is None:
        parts = [f"{number:,} {tile.count.label}"]
    elif len(tile.basis.rows):
        parts = [f"{number:,} {tile.count.label}", f"of {len(tile.basis.rows):,} {tile.basis.label}"]
    else:
        parts = [f"nothing {tile.basis.label}"]
    return ", ".join([*parts, *doubts])


def findings(report: Report) -> list[str]:
    """The page's tiles as phrases, for the terminal and for Markdown."""
    phrases = [_sentence(topic.tile) for topic in report.topics if topic.tile]
    if missing := sum(notice.kind == "missing" for notice in report.notices):
        phrases.append(f"{count(missing, 'platform')} missing")
    return phrases


def scope(report: Report) -> str:
    facts = report.summary
    if not facts["rows"]:
        return "No results."
    devices = count(facts["devices"], "device")
    if not facts["accelerators"]:
        devices += ", no accelerator"
    days = " to ".join(dict.fromkeys([facts["first"], facts["last"]]))
    return joined([f"{count(facts['rows'], 'row')} from {count(facts['runs'], 'run')}", devices, days])


def about_machine(machine: Record) -> str:
    """What kind of device it is, and what ran on it."""
    return joined([machine["device_kind"], threads(machine), machine["platform"], ", ".join(machine["backends"])])
