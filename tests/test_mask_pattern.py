"""The masks' normal form, which the Triton and WGSL kernels are built from, against the rule itself."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelmark.workloads import Attention
from kernelmark.workloads.mask_pattern import UNBOUNDED, pattern_of

SMALL = st.integers(1, 9)
REACH = SMALL | st.just(2**30)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.builds(
        Attention,
        mask=st.sampled_from(["full", "causal", "window", "block-sparse", "block-sparse"]),
        window=REACH,
        lookahead=REACH | st.just(0),
        block_size=SMALL,
        local_blocks=REACH,
        vert_stride=SMALL,
        layouts=SMALL,
        q_len=st.just(60),
        kv_len=st.just(60),
    )
)
def test_a_pattern_shows_the_keys_that_the_rule_shows(case):
    head, position, key = np.broadcast_arrays(*np.ogrid[:12, :60, :60])
    mask = pattern_of(case)
    not_too_new = (mask.ahead == UNBOUNDED) | (key <= position + mask.ahead)
    not_too_old = (mask.behind == UNBOUNDED) | (position // mask.block - key // mask.block < mask.behind)
    striped = bool(mask.stride) and (key // mask.block + head % mask.layouts * mask.shift + 1) % mask.stride == 0
    assert np.array_equal(not_too_new & (not_too_old | striped), case.visible(head, position, key, 60))
