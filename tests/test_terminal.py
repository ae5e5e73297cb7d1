import io
import re
from contextlib import redirect_stdout

import pytest

from kernelmark.cli.progress import terminal
from kernelmark.cli.terminal_tables import show_in_terminal
from kernelmark.results.table import Cell, Table

ROW = {
    "case": "heads=4 kv_heads=1 q_len=1024 kv_len=1024 head_dim=128 mask=block-sparse",
    "kernel": "[red]tuned",
    "time": "33.8 ms",
    "speed-up (95%)": "1.222× (1.154–1.278)",
    "result": "faster, drift",
    "error": "3.4e-07",
    "mean ± deviation": "396 µs ± 1.80 ms",
    "iterations": "1",
}


@pytest.mark.parametrize("width", range(10, 200, 7))
def test_every_figure_is_whole_in_any_terminal(width):
    with redirect_stdout(io.StringIO()) as output:
        show_in_terminal([Table(rows=[ROW, ROW])], width)
    text = output.getvalue()
    assert max(map(len, text.splitlines())) <= max(width, 51)  # the names and the widest figure need 51
    for name, cell in ROW.items():
        assert name in text
        assert all(piece in text for piece in (cell.split() if name == "case" else [cell]))


def test_markdown_drops_empty_columns_and_aligns_numbers():
    rows = [{"kernel": "a|b", "time": "3 ms", "none": "–", "ratio": Cell("1.2×", "faster", "number")}, {"kernel": "c"}]
    assert Table("Title", rows, ["A note."]).as_markdown().splitlines() == [
        "**Title**",
        "",
        "| kernel | time | ratio |",
        "| --- | --: | --: |",
        r"| a\|b | 3 ms | 1.2× (faster) |",
        "| c |  |  |",
        "",
        "- A note.",
    ]


@pytest.mark.parametrize(("is_terminal", "shown"), [("1", ["0", "1", "2", "3", "4"]), ("0", ["1", "3"])])
def test_a_terminal_shows_every_step_and_a_log_only_some(monkeypatch, capsys, is_terminal, shown):
    seconds = [0]
    monkeypatch.setattr("kernelmark.cli.progress.monotonic", lambda: seconds[0])
    for name, value in {"TTY_COMPATIBLE": is_terminal, "TTY_INTERACTIVE": is_terminal, "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    with terminal() as listener:
        listener.progress(0, 2, "gram")
        for pair in range(5):
            seconds[0] += 10
            listener.step(f"pair {pair}")
    assert sorted({*re.findall(r"pair (\d)", capsys.readouterr().err)}) == shown
