from pathlib import Path

import kernelmark


def test_a_numpy_reference_judges_a_shader(backend, tmp_path):
    example = Path(__file__).parents[3] / "examples/wgsl_swiglu.py"
    faulty = tmp_path / "faulty.py"
    faulty.write_text(example.read_text().replace("id.x < COLS", "id.x < COLS / 64u * 64u"))
    right, wrong = (
        kernelmark.benchmark(kernelmark.Request(load=[file], suite="conformance", case="dtype=float32", out=tmp_path))
        for file in (example, faulty)
    )
    assert {row.status for row in right} == {"checked"}
    assert [row.status == "wrong" for row in wrong] == [row.params["cols"] % 64 > 0 for row in wrong]
