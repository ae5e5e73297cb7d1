"""`attention` and `decay_attention` as a user calls them."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

from kernelmark.errors import Unsupported
from kernelmark_cuda import attention, decay_attention


@pytest.fixture
def randn(device):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator).to(device)


def test_it_agrees_with_torch_for_any_strides_and_alignment(randn):
    q, k, v = randn(2, 4, 20, 17)[..., 1:], randn(1, 2, 16, 20).mT.expand(2, -1, -1, -1), randn(2, 2, 20, 16)[..., ::2]
    expected = scaled_dot_product_attention(*(x.double() for x in (q, k, v)), is_causal=True, enable_gqa=True)
    assert_close(attention(q, k, v, mask="causal"), expected.float())


@pytest.mark.parametrize("tiling", [{"splits": 3}, {"block_q": 128, "block_heads": 1, "splits": 1}])
def test_a_cache_is_read_only_up_to_lengths_that_can_change_in_place(randn, device, tiling):
    q, k, v = randn(1, 2, 1, 16), randn(1, 1, 150, 16), randn(1, 1, 150, 16)
    lengths = torch.zeros(1, dtype=torch.int64, device=device)
    for length in (999, 70, 1):
        k[:, :, length:] = v[:, :, length:] = torch.nan
        expected = (q @ k[:, :, :length].mT / 4).softmax(-1) @ v[:, :, :length]
        assert_close(attention(q, k, v, kv_lens=lengths.fill_(length), **tiling), expected)
    assert not attention(q, k, v, kv_lens=[0], **tiling).any()


def test_rotary_takes_keys_of_any_stride_and_longer_tables(randn):
    q, k, v, angles = randn(1, 2, 3, 8), randn(1, 1, 8, 30).mT, randn(1, 1, 30, 8), randn(50, 4)

    def turned(x):
        return torch.view_as_real(torch.complex(x[..., ::2], x[..., 1::2]) * (1j * angles[27:30]).exp()).flatten(-2)

    expected = attention(turned(q), torch.cat([k[:, :, :27], turned(k[:, :, 27:])], 2), v)
    assert_close(attention(q, k, v, angles.cos(), angles.sin(), rotary="interleaved"), expected)


def test_empty_tensors(randn):
    q, k = randn(1, 2, 3, 8), randn(1, 2, 0, 8)
    assert_close(attention(q, k, k), torch.zeros_like(q))
    assert attention(k, q, q).shape == k.shape
    assert decay_attention(k, k, randn(2)).shape == k.shape


def test_a_decay_of_zero_forgets_everything(randn, device):
    q = randn(1, 1, 70, 8)
    assert not decay_attention(q, q, torch.zeros(1, device=device), chunk=64).any()


def test_a_tensor_that_needs_gradients_is_refused_on_every_call(randn, device):
    x, decay = randn(1, 1, 2, 8), torch.ones(1, device=device)
    learned = x.clone().requires_grad_()
    with torch.no_grad():
        assert_close(attention(x, learned, x), attention(x, x, x))
    with pytest.raises(RuntimeError, match=r"k requires gradients.*forward only"):
        attention(x, learned, x)
    with pytest.raises(RuntimeError, match="decay requires gradients"):
        decay_attention(x, x, decay.requires_grad_())


MISTAKES = {
    "q must be a torch.Tensor, not list": lambda x: attention([1.0], x, x),
    "q must be float32, float16 or bfloat16": lambda x: attention(*[x.double()] * 3),
    "v is torch.float16, but q is torch.float32": lambda x: attention(x, x, x.half()),
    r"k must be \(batch, heads, length, width\)": lambda x: attention(x, x[0], x),
    r"k must have shape \(1, 3, 4, 8\)": lambda x: attention(x, x[..., :4], x),
    r"v must have shape \(1, 3, 4, 8\)": lambda x: attention(x, x, x[:, :, :2]),
    "k is on meta": lambda x: attention(x, x.to("meta"), x),
    "must be a multiple of kv_heads=2": lambda x: attention(x, x[:, :2], x[:, :2]),
    "did you mean 'causal'": lambda x: attention(x, x, x, mask="casual"),
    "mask must be the name of a mask": lambda x: attention(x, x, x, mask=x > 0),
    "window needs mask='window'": lambda x: attention(x, x, x, window=2),
    "did you mean 'window'": lambda x: attention(x, x, x, mask="window", windw=2),
    "must be above 0": lambda x: attention(x, x, x, scale=0),
    "can't exceed the 4 keys": lambda x: attention(x, x, x, kv_lens=[5]),
    "one length for each batch row": lambda x: attention(x, x, x, kv_lens=[1, 2]),
    "kv_lens must be int32 or int64": lambda x: attention(x, x, x, kv_lens=x.new_ones(1)),
    "cos and sin go together": lambda x: attention(x, x, x, rotary="half"),
    "a row for each position": lambda x: attention(x, x, x, x[0, 0, :3, :4], x[0, 0, :3, :4], rotary="half"),
    "block_kv must be one of 16, 32": lambda x: attention(x, x, x, block_kv=48),
    "at most 256 wide": lambda x: attention(*[x.repeat(1, 1, 1, 33)] * 3),
    "one value for each head": lambda x: decay_attention(x, x, x.new_ones(1)),
    "chunk must be a multiple of 64": lambda x: decay_attention(x, x, x.new_ones(3), chunk=100),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(randn, message):
    with pytest.raises((TypeError, ValueError, Unsupported), match=message):
        MISTAKES[message](randn(1, 3, 4, 8))
