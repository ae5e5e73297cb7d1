from hypothesis import given
from hypothesis import strategies as st

from kernelmark.cli.document import Section
from kernelmark.cli.terminal_tables import _table

ROW = {
    "case": "heads=4 kv_heads=1 q_len=1024 kv_len=1024 head_dim=128 mask=block-sparse",
    "kernel": "tuned",
    "time": "33.8 ms",
    "speed-up (95%)": "1.222× (1.154–1.278)",
    "result": "faster, drift",
    "error": "3.4e-07",
    "mean ± deviation": "396 µs ± 1.80 ms",
    "iterations": "1",
}


@given(st.integers(60, 200))
def test_a_table_fits_any_terminal_with_every_figure_whole(width):
    text = _table(Section(rows=[ROW, ROW]), width).plain
    assert max(map(len, text.splitlines())) <= width
    for name, cell in ROW.items():
        assert name in text
        assert all(piece in text for piece in (cell.split() if name == "case" else [cell]))
