"""The shortcuts for large inputs and outputs, at sizes that are made to count as large."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmark.backends.host import checksum
from kernelmark.backends.numpy.device import NumPy
from kernelmark.measure.parity import Output, judge
from kernelmark.workloads import Gram
from kernelmark.workloads.precision import rounded
from kernelmark.workloads.projection import Projection
from kernelmark.workloads.tensor import normal

CASE = Gram(rows=200, cols=100, batch=2, dtype="bfloat16")


@pytest.fixture
def _large(monkeypatch):
    monkeypatch.setattr("kernelmark.run.worker.buffers._LARGE_BYTES", 0)
    monkeypatch.setattr("kernelmark.workloads.gram.LARGEST_WHOLE", 0)


def gram(change=lambda x, out: None):
    def run(x):
        out = (x.astype(np.float32) @ x.astype(np.float32).mT).astype(x.dtype)
        return out if (changed := change(x, out)) is None else changed

    return lambda case: run


@pytest.mark.usefixtures("_large")
def test_a_right_output_is_never_downloaded(problems, monkeypatch):
    sizes, download = [], NumPy.download
    monkeypatch.setattr(NumPy, "download", lambda self, array: sizes.append(array.size) or download(self, array))
    assert problems(CASE, gram(), timed=True) == [None]
    assert max(sizes) <= 2


@pytest.mark.usefixtures("_large")
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x, out: out[1, 7].fill(0), "relative error"),
        (lambda x, out: out[1, :, 7].fill(0), "relative error"),
        (lambda x, out: out[1, 199, 3:4].fill(np.nan), "NaN"),
        (lambda x, out: out.astype(np.float32), "dtype"),
        (lambda x, out: out[0], "shape"),
        (lambda x, out: out.tolist(), "NumPy array"),
        (lambda x, out: x[1, 5, 5:6].fill(3), "changed its input"),
    ],
)
def test_the_shortcuts_pass_no_fault(problems, change, words):
    assert words in problems(CASE, gram(change), timed=True)[0]


@pytest.mark.usefixtures("_large")
def test_bits_that_passed_on_one_draw_do_not_pass_on_another(problems):
    first = []
    assert problems(CASE, gram(lambda x, out: first.append(out.copy()) or first[0].copy()), timed=True) != [None]


@given(st.integers(1, 30), st.integers(1, 200), st.booleans(), st.sampled_from([1.0, 0.25]))
def test_a_projection_in_blocks_is_the_plain_product(size, at_once, transposed, diagonal):
    rng = np.random.default_rng(size)
    matrix, directions = rng.standard_normal((size, size), np.float32), rng.standard_normal((size, 3))
    scaled = matrix * np.where(np.eye(size), diagonal, 1)
    found = Projection(directions, transposed, diagonal).of(matrix, at_once=at_once)
    np.testing.assert_allclose(found, (scaled.T if transposed else scaled) @ directions, atol=1e-12)


@given(st.integers(1, 200_000), st.data())
def test_a_checksum_notices_any_changed_byte_and_a_swap(size, data):
    memory = np.random.default_rng(size).integers(256, size=size, dtype=np.uint8)
    changed, place = memory.copy(), data.draw(st.integers(0, size - 1))
    changed[place] ^= data.draw(st.integers(1, 255))
    assert checksum(changed) != checksum(memory) == checksum(memory.copy())
    assert size < 64 or checksum(np.roll(memory, 8)) != checksum(memory)


def test_large_inputs_are_normal_and_their_rows_unrelated():
    values = normal(np.random.default_rng(0), (2049, 2049))
    assert (values.mean(), values.std(), np.mean(values**4)) == pytest.approx((0, 1, 3), abs=0.06)
    assert np.abs(np.corrcoef(values[::32]) - np.eye(65)).max() < 0.12


@pytest.mark.usefixtures("_large")
@pytest.mark.parametrize(("factor", "passes"), [(1, True), (1.04, False)])
def test_long_rows_do_not_hide_a_wrong_diagonal(factor, passes):
    case = Gram(rows=512, cols=512, dtype="bfloat16")
    inputs = case.inputs(0)
    product = inputs[0].values @ inputs[0].values.T
    product[np.diag_indices(case.rows)] *= factor
    output = Output(rounded(product, case.dtype), case.dtype)
    assert (judge([output], case.oracle(inputs), case.dtype, case.limit(case.dtype)).problem is None) == passes
