"""Split one walk among several programs. The last to finish merges all their results, so there is one launch."""

from functools import lru_cache

import torch
import triton
import triton.language as tl

from kernelmark_cuda import launch

LOWEST = tl.constexpr(-3e38)  # stands in for a maximum of no logits: −∞ would make NaN of a row that sees no key


@triton.jit
def hand_in(
    scratch: tl.tensor,
    arrivals: tl.tensor,
    walk: tl.tensor,
    split: tl.tensor,
    splits: tl.tensor,
    result: tl.tensor,
    log_total: tl.tensor,
    ROWS: tl.constexpr,
) -> tl.tensor:
    """Store the first `ROWS` rows of a split's result, and say whether every other split's are there already."""
    WIDTH: tl.constexpr = result.shape[1]
    rows = tl.arange(0, result.shape[0])
    results, log_totals = _slots(scratch, (walk.to(tl.int64) * splits + split) * ROWS + rows, ROWS, WIDTH)
    tl.store(results[:, None] + tl.arange(0, WIDTH)[None, :], result, rows[:, None] < ROWS)
    tl.store(log_totals, log_total, rows < ROWS)
    tl.debug_barrier()  # one thread performs the release below, and it must follow every thread's stores
    last = tl.atomic_add(arrivals + walk, 1, sem="acq_rel", scope="gpu") == splits - 1
    tl.store(arrivals + walk, 0, last)
    return last


@triton.jit
def merge(scratch: tl.tensor, walk: tl.tensor, splits: tl.tensor, ROWS: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    """Weigh each split's result by its share of the softmax, in a fixed order."""
    AT_ONCE: tl.constexpr = max(1, min(16, 8192 // (ROWS * WIDTH)))
    top = tl.full((ROWS,), LOWEST, tl.float32)
    total = tl.full((ROWS,), 0, tl.float32)
    merged = tl.full((ROWS, WIDTH), 0, tl.float32)
    for start in range(0, splits, AT_ONCE):
        split = start + tl.arange(0, AT_ONCE)[:, None]
        rows = (walk.to(tl.int64) * splits + split) * ROWS + tl.arange(0, ROWS)[None, :]
        results, log_totals = _slots(scratch, rows, ROWS, WIDTH)
        # Other multiprocessors wrote these, so this one's L1 cache is bypassed.
        log_total = tl.load(log_totals, split < splits, LOWEST, cache_modifier=".cg")
        cells = results[:, :, None] + tl.arange(0, WIDTH)[None, None, :]
        result = tl.load(cells, split[:, :, None] < splits, 0.0, cache_modifier=".cg")
        new_top = tl.maximum(top, tl.max(log_total, 0))
        weights, rescale = tl.exp2(log_total - new_top[None, :]), tl.exp2(top - new_top)
        merged = merged * rescale[:, None] + tl.sum(result * weights[:, :, None], 0)
        total = total * rescale + tl.sum(weights, 0)
        top = new_top
    return merged / total[:, None]


@triton.jit
def _slots(scratch: tl.tensor, rows: tl.tensor, ROWS: tl.constexpr, WIDTH: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The scratch holds every program's results, and then the logarithms of their softmax totals."""
    return scratch + rows * WIDTH, scratch + tl.num_programs(0).to(tl.int64) * ROWS * WIDTH + rows


def counters(device: torch.device, walks: int) -> torch.Tensor:
    """Zeros, which each launch leaves zero again. Only launches that can't overlap may share them."""
    if device.type != "cuda":
        return _kept(device, 0, walks)
    with launch.on(device):
        if torch.cuda.is_current_stream_capturing():  # a graph can be replayed on any stream
            return torch.zeros(walks, dtype=torch.int32, device=device)
        return _kept(device, triton.runtime.driver.active.get_current_stream(device.index), walks)


@lru_cache(maxsize=256)
def _kept(device: torch.device, stream: int, walks: int) -> torch.Tensor:
    return torch.zeros(walks, dtype=torch.int32, device=device)
