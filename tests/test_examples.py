def test_own_kernels(cli, root):
    rows = cli("run", "--load", root / "examples/my_kernel.py", "--suite", "conformance", "--format", "json").rows
    declined = {(row["kernel"], row["params"]["batch"] is not None) for row in rows if row["status"] != "checked"}
    assert {row["kernel"] for row in rows} == {"plain", "tuned", "general", "tiled"}
    assert declined == {("tiled", True)}


def test_own_suite(cli, root):
    rows = cli("run", "--suite", root / "examples/my_suite.toml", "--kernel", "tuned", "--format", "json").rows
    assert [(row["workload"], row["status"]) for row in rows] == [("newton-schulz", "ok")] * 2 + [
        ("attention", "ok")
    ] * 2
    assert rows[-1]["params"]["window"] == 256
