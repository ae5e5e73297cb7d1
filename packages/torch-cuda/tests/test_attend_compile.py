"""What a card would get: every default on the benchmarks, every point that `tune` tries there, and other shapes."""

import re
from types import SimpleNamespace

import pytest
import torch

import kernelmark_cuda.attend.kernels  # noqa: F401
from kernelmark.registry import KERNELS
from kernelmark.workloads import Attention, DecayAttention

BACKEND = SimpleNamespace(torch_device=torch.device("meta"))
MODEL = {"batch": 4, "heads": 32, "kv_heads": 8, "head_dim": 128, "dtype": "float16", "mask": "block-sparse"}
both_cards = pytest.mark.parametrize("arch", [80, 90])


def launches(cases, tuning=False):
    for case in cases:
        kernel = KERNELS["torch-cuda", case.workload, "triton"]
        inputs = [torch.empty(t.shape, dtype=getattr(torch, t.dtype), device="meta") for t in case.inputs(0)]
        for config in kernel.configs(case, BACKEND, {}) if tuning else [{}]:
            kernel.plan(case, BACKEND, config).call(*inputs)


def model(q_len, kv_len=8192, **changes):
    return Attention(**MODEL | changes, q_len=q_len, kv_len=kv_len)


def fitting(binaries):
    for binary in binaries:
        assert binary.spills == 0, binary.name
        assert binary.shared <= binary.shared_limit, binary.name
    return binaries


@both_cards
def test_every_prefill_configuration(compile_for, arch):
    binaries = fitting(compile_for(arch, launches, [model(8192)], True))
    assert all(("HGMMA" if arch == 90 else "HMMA") in binary.sass for binary in binaries)
    if arch == 90:
        default = binaries[0].sass
        assert "UTMALDG" in default
        # Nothing waits for the tensor cores between the product with the values and the next softmax.
        after_values = default[default.rindex("HGMMA") :]
        assert after_values.index("MUFU.EX2") < after_values.index("WARPGROUP.DEPBAR")
        assert default.count("WARPGROUP.DEPBAR") == 2


@both_cards
def test_every_decode_configuration(compile_for, arch):
    for binary in fitting(compile_for(arch, launches, [model(1)], True)):
        assert "LDGSTS.E.BYPASS.128" in binary.sass


@both_cards
def test_every_decay_configuration(compile_for, arch):
    cases = [DecayAttention(**params) for params in DecayAttention.suites["decay"]]
    for binary in fitting(compile_for(arch, launches, cases, True)):
        if arch == 90 and binary.name != "scores":  # no score may be read before its kernel has finished
            assert binary.sass.index("ACQBULK") < binary.sass.index("LDG.E.128")


@both_cards
def test_the_recurrence(compile_for, arch):
    cases = [DecayAttention(time=8192, latent=128, embd=128, dtype="bfloat16")]
    assert [binary.name for binary in fitting(compile_for(arch, launches, cases))] == ["scan", "scores", "combine"]


@both_cards
def test_other_attention_shapes(compile_for, arch):
    cases = [
        model(16, 16),
        model(1, 129),
        model(8192, mask="causal", dtype="bfloat16"),
        model(1, rotary="half", kv_lens=(8192,) * 4, mask="window"),
        model(8192, head_dim=256),
        model(8192, dtype="float32"),
    ]
    for binary in fitting(compile_for(arch, launches, cases)):
        assert not re.search(r"LDG\.E\.U16", binary.sass), "a tile is loaded element by element"


@pytest.mark.parametrize(("arch", "product"), [(89, "HMMA"), (100, "UTCHMMA"), (120, "HMMA")])
def test_the_defaults_on_ada_and_blackwell(compile_for, arch, product):
    cases = [model(8192), model(1), DecayAttention(time=8192, latent=128, embd=128, dtype="bfloat16")]
    prefill, *others = fitting(compile_for(arch, launches, cases))
    assert product in prefill.sass
    assert ("UTMALDG" in prefill.sass) == (arch >= 100)
    assert all("HMMA" in binary.sass for binary in others)
