"""The examples of users' own operations."""

from pathlib import Path

import kernelmark

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_each_example_is_right(tmp_path):
    (tmp_path / "small.toml").write_text("""
        [[rmsnorm]]
        rows = 5
        cols = 100
        dtype = ["float32", "bfloat16"]
        backward = true
        [[fp8_product]]
        m = 16
        n = 32
        k = 64
        dtype = "bfloat16"
        [[paged_attention]]
        width = 16
        dtype = "bfloat16"
    """)
    files = [EXAMPLES / f"{name}.py" for name in ("rmsnorm", "fp8_product", "paged_attention")]
    rows = kernelmark.benchmark(kernelmark.Request(load=files, suite=str(tmp_path / "small.toml"), out=tmp_path))
    assert [row.kernel for row in rows if row.kernel != "reference"] == ["fused", "fused", "scaled_mm", "gathered_sdpa"]
    assert [row.message for row in rows if row.status not in ("ok", "checked")] == []
