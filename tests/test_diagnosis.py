"""The diagnosis of wrong values, on faults that are planted in arrays."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from kernelmark.measure.diagnosis import Context, diagnose
from kernelmark.measure.parity import Output, judge
from kernelmark.workloads import Gram
from kernelmark.workloads.precision import rounded
from kernelmark.workloads.reference import Matrices, Reference

AXES = ("sequence", "head", "query", "column")
SHAPE = (2, 4, 200, 32)
LIMIT = 2e-5
PATTERNS = ("tail", "tiles", "factor", "constant", "transposed", "misplaced", "order", "same values", "fits", "cut")
PATTERNS += ("steadily", "either", "exactly.")


def truth(shape=SHAPE, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def diagnosis(values, references, dtype="float32", limit=LIMIT, **context):
    outputs = [Output(rounded(np.asarray(values), dtype), dtype)]
    assert judge(outputs, references, dtype, limit).problem
    return diagnose(outputs, references, Context(dtype=dtype, limit=limit, **context))


def said(values, true, axes=AXES, **options):
    return " ".join(diagnosis(values, [Reference(shape=true.shape, values=true, axes=axes)], **options).lines)


def spoiled(true, where, change=lambda part: truth(part.shape, seed=1)):
    values = true.copy()
    values[where] = change(true[where])
    return values


def named_patterns(text):
    return [pattern for pattern in PATTERNS if pattern in text]


def test_a_tail_is_placed_counted_and_named():
    true = truth()
    values = spoiled(true, np.s_[:, :, 192:])
    values[1, 2, 197, 5] = 64
    text = said(values, true)
    assert "2,048 of 51,200 values" in text
    assert "queries 192–199 of 200; all sequences; all heads; all columns" in text
    assert "the last 8 of the queries, after whole tiles of 16, 32 or 64" in text
    assert f"sequence 1, head 2, query 197, column 5, is 64, where {true[1, 2, 197, 5]:.6g} was expected" in text
    assert named_patterns(text) == ["tail", "tiles"]


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (np.s_[..., 7], ": column 7 of 32; all"),
        (np.s_[:, 3], ": head 3 of 4; all"),
        (np.s_[1, :, 64:96, 16:], "each of its edges is a multiple of 16"),
        (np.s_[:, :, 1::2], "queries 1, 3, … 199 (every 2) of 200"),
        (np.s_[:, :, [3, 4, 5, 90]], "queries 3–5 and 90 of 200"),
    ],
)
def test_regions(where, words):
    assert words in said(spoiled(truth(), where), truth())


def test_regions_that_are_no_box():
    true = truth((81, 81))
    rows, columns = np.indices(true.shape)
    assert "above the diagonal" in said(spoiled(true, columns > rows), true, ())
    end = spoiled(true, rows * 81 + columns >= 6400)
    assert "the last 161 values in memory, from row 79, column 1 on" in said(end, true, ())
    cross = said(spoiled(true, (rows == 5) | (columns == 70)), true, ())
    assert "(row 5 of 81; all columns)" in cross
    assert "(column 70 of 81;" in cross
    apart = spoiled(spoiled(true, np.s_[:16, :16]), np.s_[32:48, 48:64])
    assert "(rows 0–15 of 81; columns 0–15 of 81) and (rows 32–47 of 81; columns 48–63 of 81)" in said(apart, true, ())


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda t: 3 * t, "a constant factor, 3."),
        (lambda t: t * 32**-0.5, "which matches 1/√width"),
        (lambda t: spoiled(t, np.s_[:, 1], np.negative), "a constant factor, -1."),
        (lambda t: t + 0.25, "plus a constant, 0.25"),
        (lambda t: spoiled(t, np.s_[:, 2], np.zeros_like), "all exactly 0"),
        (lambda t: spoiled(t, np.s_[:, 2], lambda part: part * np.nan), "all NaN"),
        (lambda t: t.swapaxes(1, 2).reshape(t.shape), "transposed: heads and queries"),
        (lambda t: t[:, [0, 1, 2, 0]], "head 3 holds the answer of head 0"),
        (lambda t: spoiled(t, np.s_[:, 3], lambda part: part + t[:, 1]), "its own answer plus that of head 1"),
        (lambda t: np.random.default_rng(0).permuted(t, axis=-1), "in another order along the columns"),
        (
            lambda t: t * (2 + np.arange(4))[:, None, None],
            "Each head is right but for a factor of its own, from 2 to 5",
        ),
        (lambda t: t * (2 + truth((2, 4, 200, 1), 5) ** 2), "Each query of each matrix is right but for a factor"),
        (lambda t: spoiled(t, np.s_[:, :, :9], lambda _: t.mean(2, keepdims=True)), "all hold the same values"),
        (lambda t: t + truth(seed=3) * 0.9 ** np.arange(200)[:, None], "fades steadily from query 0"),
        (lambda t: t * (truth((2, 4, 200, 1), 5) > 0), "Each query of each matrix is either right or 0"),
        (lambda t: rounded(t, "bfloat16"), "fits bfloat16 exactly"),
    ],
)
def test_patterns_in_the_values(fault, words):
    assert words in said(fault(truth()), truth(), sizes={"width": 32})


def test_truncation_is_told_from_a_factor():
    true = truth()
    reference = Reference(shape=SHAPE, values=true, bias_limit=lambda limit: limit / 4)
    cut = (true.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)
    assert "cut, and not rounded" in " ".join(diagnosis(cut, [reference], "bfloat16", 0.006).lines)
    assert "factor, 0.996" in " ".join(diagnosis(0.996 * true, [reference], "bfloat16", 0.006).lines)


def test_indices_that_a_float_can_t_hold():
    true = truth((300, 8))
    assert "rows whose index bfloat16 can't hold" in said(spoiled(true, np.s_[257::2]), true, ())
    assert "bfloat16" not in said(spoiled(true, np.s_[201::2]), true, ())


def test_an_offset_that_outgrows_its_type():
    true = truth((130, 8))
    text = said(spoiled(true, np.s_[128:]), true, (), input_shapes={"x": (130, 2**24)})
    assert "offsets into x reach 2,147,483,648, too large for int32" in text


@pytest.mark.parametrize("seed", range(40))
def test_noise_is_given_no_pattern_and_a_box_is_found_exactly(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(9, 24, size=rng.integers(1, 4)))
    dtype, limit = [("float32", LIMIT), ("bfloat16", 0.008)][seed % 2]
    true = truth(shape, seed)
    noisy = true + limit * 10 ** rng.uniform(0.5, 3) * truth(shape, seed + 100)
    assert not set(named_patterns(said(noisy, true, (), dtype=dtype, limit=limit))) - {"tail", "tiles"}

    starts = [int(rng.integers(1, size - 3)) for size in shape]
    box = spoiled(true, tuple(slice(start, start + 3) for start in starts), lambda part: part + 5 + part**2)
    text = said(box, true, (), dtype=dtype, limit=limit)
    assert all(f"{start}–{start + 2} of {size}" in text for start, size in zip(starts, shape, strict=True))
    assert not named_patterns(text)


def test_a_region_is_not_blamed_alone_when_the_rest_fails_too():
    true = truth()
    values = spoiled(true * (1 + 0.8 * LIMIT), np.s_[:, :, 192:])
    text = said(values, true)
    assert "Smaller errors elsewhere fail the check too" in text
    assert "tail" not in text


def test_any_rank_and_any_names():
    assert "It is 2, where 1.5 was expected" in said(np.array(2.0), np.array(1.5), ())
    assert "indices 96–99 of 100" in said(spoiled(truth(100), np.s_[96:]), truth(100), ())
    true = truth((6, 6, 5))
    assert "dim0 2 of 6; all rows; all columns" in said(spoiled(true, 2), true, ())
    assert "n (axis 0) 2 of 6; all of n (axis 1); all of M" in said(spoiled(true, 2), true, ("n", "n", "M"))


def test_integers_and_several_outputs():
    true, indices = truth((8, 8)), np.arange(24).reshape(4, 6)
    references = [
        Reference(shape=(8, 8), values=true, name="values"),
        Reference(shape=(4, 6), values=indices, name="indices", output=1, dtype="int64"),
        Reference(shape=(8, 8), values=true, name="the gradient of x", output=2),
    ]
    outputs = [Output(true, "float32"), Output(spoiled(indices, 3, lambda row: row + 1), "int64")]
    lines = diagnose([*outputs, Output(-true, "float32")], references, Context(dtype="float32", limit=LIMIT)).lines
    assert lines == [
        "In indices, 6 of 24 values are wrong: row 3 of 4; all columns.",
        "They are the right values plus a constant, 1.",
        "The worst, at row 3, column 0, is 19, where 18 was expected.",
        "Also wrong: the gradient of x.",
        "Right: values.",
    ]


def sampled(true, rows):
    lead = np.ogrid[: true.shape[0], : true.shape[1], :1][:2]
    rows = np.broadcast_to(rows, (*true.shape[:2], len(rows)))
    return Reference(
        shape=true.shape,
        values=true[*lead, rows],
        axes=AXES,
        observe=lambda output: output[*lead, rows],
        locate=lambda at: (*at[:2], int(rows[at])),
    )


def test_sampled_rows_are_named_by_their_place_in_the_output():
    true = truth()
    values = spoiled(true, np.s_[:, 1, 192:])
    found = diagnosis(values, [sampled(true, [0, 50, 191, 192, 199])])
    assert "sampled values" in found.lines[0]
    assert "head 1 of 4; queries 192–199 of 200" in found.lines[0]
    assert "tail" in found.lines[1]
    assert found.map.cells[1][0] == 0
    assert found.map.cells[1][1] is None
    assert found.map.cells[1][-1] == 1
    edge_unseen = diagnosis(values, [sampled(true, [0, 50, 192, 199])])
    assert "tail" not in " ".join(edge_unseen.lines)


def test_a_nan_is_placed_even_outside_the_sample():
    true = truth()
    found = diagnosis(spoiled(true, np.s_[0, 1, 70:75], lambda part: part * np.nan), [sampled(true, [0, 199])])
    assert "160 of 51,200 values are not finite: sequence 0 of 2; head 1 of 4; queries 70–74" in found.lines[0]


@pytest.mark.parametrize("value", [40, np.nan])
def test_projections_give_rows_columns_and_the_worst_value(value):
    true = truth()
    project = lambda right, left, *index: (true[index] @ right, true[index].T @ left)  # noqa: E731
    references = Matrices(shape=SHAPE, axes=AXES, seed=(0,)).projected(project)
    values = true.copy()
    values[1, 2, 77, 9] = value
    text = " ".join(diagnosis(values, references).lines)
    assert "query 77 of 200" in text
    assert "column 9 of 32" in text
    if value == 40:
        assert f"is 40, where {true[1, 2, 77, 9]:.6g} was expected" in text


def test_a_rescaled_view_is_quoted_in_the_output_s_own_terms():
    case = Gram(rows=16, cols=64)
    (x,) = inputs = case.inputs(0)
    true = x.values.astype(np.float64) @ x.values.T
    found = diagnosis(spoiled(true, (3, 3), lambda _: 1), case.oracle(inputs))
    assert f"is 1, where {true[3, 3]:.6g} was expected" in found.lines[-1]


def test_the_map_is_small_and_keeps_a_single_wrong_value():
    true = truth((1000, 700))
    found = diagnosis(spoiled(true, (999, 0), lambda _: 50), [Reference(shape=true.shape, values=true)])
    cells = np.array(found.map.cells)
    assert cells.shape == (16, 44)
    assert np.argwhere(cells).tolist() == [[15, 0]]
    assert found.map.down.edges[-2:] == [960, 1000]
    assert len(json.dumps(asdict(found), allow_nan=False)) < 6000


@pytest.mark.parametrize(
    ("name", "each", "label"),
    [
        ("cols", "col", "col"),
        ("num_kv_heads", "kv_head", "kv_head"),
        ("queries", "query", "query"),
        ("features", "feature", "feature"),
        ("M", "index of M", "M"),
        ("bias", "index of bias", "bias"),
        ("n_embd", "index of n_embd", "n_embd"),
    ],
)
def test_a_user_s_axis_reads_as_a_noun(name, each, label):
    true, axes = truth((64, 33)), ("rows", name)
    assert f"Each {each} is right but for a factor" in said(true * (2 + truth(33, 1) ** 2), true, axes)
    last = spoiled(true, np.s_[:, 32])
    assert f"{label} 32 of 33; all rows. That is a tail: the last {each}," in said(last, true, axes)
    reference = Reference(shape=true.shape, values=true, axes=axes)
    assert "most at row " in judge([Output(last, "float32")], [reference], "float32", LIMIT).problem
