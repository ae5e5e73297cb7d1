"""Which charts the report has room for, and what their files are called."""

import json
import re
from collections import deque
from collections.abc import Container, Sequence
from dataclasses import replace
from hashlib import sha256

from kernelmark.report.model import Chart, Topic


def _file_name(topic: str, chart: Chart, taken: Container[str]) -> str:
    """It depends on what the chart shows and not on its rank, so a link to the file survives the next report."""
    workload = re.sub(r"[^a-z0-9]+", "-", chart.data["workload"][0].lower())[:40].strip("-")
    digest = sha256(json.dumps(list(chart.subject)).encode()).hexdigest()[:8]
    name = first_choice = f"{topic}-{workload}-{digest}"
    number = 1
    while name in taken:
        number += 1
        name = f"{first_choice}-{number}"
    return name


def share_out(topics: Sequence[Topic], room: int) -> tuple[dict[str, dict[str, Chart]], frozenset[str]]:
    """Each topic's charts by name, and the topics that had more. Topics take turns, so each gets its best charts in."""
    charts: dict[str, dict[str, Chart]] = {topic.name: {} for topic in topics}
    waiting = deque((topic, iter(topic.charts)) for topic in topics)
    undrawn = set()
    while waiting:
        topic, rest = waiting.popleft()
        chart = next(rest, None)
        if chart is None:
            continue
        own = charts[topic.name]
        if sum(map(len, charts.values())) >= room or len(own) >= topic.share * room:
            undrawn.add(topic.name)
            continue
        name = _file_name(topic.name, chart, own)
        tables = [replace(table, name=f"{name}-{number}") for number, table in enumerate(chart.tables, 1)]
        own[name] = replace(chart, tables=tables)
        waiting.append((topic, rest))
    return charts, frozenset(undrawn)
