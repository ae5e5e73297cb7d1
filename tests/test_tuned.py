"""The fast algorithms, on NumPy. Each package's tests run the same code on its own framework."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmark.algorithms import paired_steps, plain, tuned
from kernelmark.algorithms.tiles import Pieces, TiledProducts
from kernelmark.backend import Settings
from kernelmark.backends.numpy import attention, gram, kernels
from kernelmark.backends.numpy.device import NumPy
from kernelmark.workloads import Attention, DecayAttention, Gram, NewtonSchulz
from kernelmark.workloads.newton_schulz import exactly, gain

CPU, GPU_IN_16_BITS = tuned.Target(), tuned.Target(accelerator=True, coarse=True)
COPYING = tuned.Target(block_height=1)
BACKEND = NumPy(Settings())
ILL_CONDITIONED = ["harmonic", "exponential", "rank-8"]

sizes, batches = st.integers(1, 70), st.none() | st.integers(1, 3)
panels = st.sampled_from([12, 32, 128])


@given(sizes, sizes, batches, panels)
def test_gram(problems, rows, cols, batch, panel):
    assert problems(Gram(rows=rows, cols=cols, batch=batch), lambda case: kernels.tuned_gram(case, panel)) == [None]


@given(sizes, sizes, batches, st.integers(1, 9), panels, st.sampled_from(["single", "paired", "gram"]))
def test_newton_schulz(problems, rows, cols, batch, steps, panel, schedule):
    case = NewtonSchulz(rows=rows, cols=cols, batch=batch, steps=steps)
    assert problems(case, lambda case: kernels.tuned_newton_schulz(case, panel, schedule)) == [None]


@given(sizes, sizes, st.sampled_from([1, 3]), st.sampled_from([1e-4, 0.5, 1.0]), st.sampled_from([1, 3, 8, 32]))
def test_decay_attention(problems, time, latent, value_heads, decay, chunk):
    case = DecayAttention(time=time, latent=latent, embd=5, batch=2, heads=3, value_heads=value_heads, decay=decay)
    assert problems(case, lambda case: kernels.tuned_decay_attention(case, BACKEND, chunk)) == [None]


@given(sizes, sizes, batches, st.integers(1, 4), panels, st.sampled_from(["single", "paired", "gram"]))
def test_newton_schulz_where_arrays_cannot_be_written_to(problems, rows, cols, batch, height, panel, schedule):
    def set_up(case):
        return tuned.newton_schulz(case, kernels.FRAMEWORK, tuned.Target(block_height=height), panel, schedule)

    assert problems(NewtonSchulz(rows=rows, cols=cols, batch=batch), set_up) == [None]


@pytest.mark.parametrize(("centre", "lambda_"), [(0.0, 7.0), (0.2, -0.5), (0.9, 3.0)])
def test_two_steps_are_the_same_polynomial_about_any_centre(centre, lambda_):
    eigenvalues = np.linspace(0, 1.45, 24)
    products = TiledProducts(kernels.FRAMEWORK, rows=24, panel=8, height=2, exact=True)
    x = Pieces(np.diag(np.sqrt(eigenvalues)))
    factor = paired_steps.two_steps(products.symmetric(x, x), products, paired_steps.Scheme.derive(centre, lambda_))
    assert factor.identity + np.diag(products.whole(factor.matrix)) == pytest.approx(gain(eigenvalues, 2), rel=1e-5)


def error_ratio(case, schedule):
    """The schedule's error in float32, over the plain form's."""
    g = case.inputs(0)[0].values
    truth = exactly(g / np.linalg.norm(g.astype(np.float64)), case.steps)
    ours = kernels.tuned_newton_schulz(case, 64, schedule).call(g)
    theirs = plain.newton_schulz(case, kernels.FRAMEWORK)(g)
    return np.linalg.norm(ours - truth) / np.linalg.norm(theirs - truth)


@pytest.mark.parametrize("steps", [2, 3, 4, 5])
def test_the_gram_schedule_is_as_accurate_as_the_plain_form_on_gaussian_input(steps):
    assert error_ratio(NewtonSchulz(rows=512, cols=2048, steps=steps), "gram") <= 1.05


@pytest.mark.parametrize(
    ("schedule", "spectrum", "most"),
    [
        *(("single", spectrum, 1.2) for spectrum in ["gaussian", *ILL_CONDITIONED]),
        *((schedule, spectrum, 1.8) for schedule in ("paired", "gram") for spectrum in ILL_CONDITIONED),
        ("paired", "gaussian", 1.1),
    ],
)
def test_each_schedules_error_in_float32_against_the_plain_forms(schedule, spectrum, most):
    assert error_ratio(NewtonSchulz(rows=384, cols=1536, spectrum=spectrum), schedule) <= most


@pytest.mark.parametrize(
    ("rows", "cols", "target", "schedule"),
    [
        (64, 256, CPU, "plain"),
        (32, 4096, CPU, "plain"),
        (512, 512, CPU, "single"),
        (512, 512, COPYING, "plain"),
        (256, 1024, CPU, "gram"),
        (256, 1024, COPYING, "plain"),
        (2048, 2048, CPU, "paired"),
        (2048, 2048, tuned.Target(slow_sums=True), "single"),
        (4096, 1024, CPU, "gram"),
        (1024, 4096, GPU_IN_16_BITS, "plain"),
        (8192, 32768, GPU_IN_16_BITS, "single"),
    ],
)
def test_the_default_schedule_is_one_that_pays_and_that_the_dtype_can_bear(rows, cols, target, schedule):
    case = NewtonSchulz(rows=rows, cols=cols)
    assert tuned.choose_schedule(case, target, tuned.default_panel(case, target), "auto") == schedule


@pytest.mark.parametrize(("time", "latent", "chunk"), [(100, 16, 100), (512, 32768, 512), (4096, 128, 64)])
def test_chunks_are_the_default_only_where_they_pay(time, latent, chunk):
    assert tuned.default_chunk(DecayAttention(time=time, latent=latent), CPU) == chunk


def test_panels_grow_so_that_many_threads_stay_busy():
    assert [tuned.default_panel(NewtonSchulz(rows=1024, cols=1024), CPU, threads) for threads in (2, 32)] == [128, 512]


@given(st.integers(1, 20_000), st.sampled_from([CPU, GPU_IN_16_BITS]))
def test_the_default_panel_is_legal_and_leaves_no_sliver(rows, target):
    case = NewtonSchulz(rows=rows, cols=rows)
    panel = tuned.default_panel(case, target)
    last = rows % panel or panel
    assert tuned.illegal_panel(case, panel) is None
    assert last == rows or last > panel / 10


def test_bad_options_are_named():
    case = NewtonSchulz(rows=4096, cols=4096)
    assert "at least 128" in tuned.illegal_panel(case, 64)
    assert "schedule must be one of" in tuned.illegal_panel(case, 256, "fast")
    assert "chunk must be a whole number" in tuned.illegal_chunk(0.5)


@pytest.mark.parametrize(
    ("params", "tile"),
    [
        ({"q_len": 1, "kv_len": 72, "heads": 32, "head_dim": 128}, 0),
        ({"q_len": 1, "kv_len": 1100, "heads": 32, "mask": "block-sparse"}, 0),
        ({"q_len": 1, "kv_len": 4096, "mask": "window"}, 128),
        ({"q_len": 4096, "kv_len": 4096}, 256),
    ],
)
def test_attention_is_tiled_only_where_that_pays(params, tile):
    assert attention.default_tile(Attention(**params)) == tile


@pytest.mark.parametrize(("rows", "cols", "panel"), [(8, 256, 8), (1000, 250, 1000), (2048, 512, 256)])
def test_gram_has_panels_only_where_they_pay(rows, cols, panel):
    assert gram.default_panel(Gram(rows=rows, cols=cols)) == panel
