"""The arena must reuse what a graph has freed. The CPU's arena, which is the same code, stands in for a GPU's."""

from types import SimpleNamespace

import onnxruntime as ort
import pytest

from kernelmark.workloads import Attention
from kernelmark_ort.cuda import Cuda

STRATEGIES = {"kNextPowerOfTwo": 0, "kSameAsRequested": 1}
CASE = Attention(batch=1, heads=2, q_len=2048, kv_len=2048, head_dim=64, mask="causal")
ROOM = 8 * 2**20  # one tile's logits take at most 1 MiB, and all of them together 17 MiB


@pytest.fixture
def run_in_small_arena(backend, outputs_of, monkeypatch):
    options = backend.session_options()
    options.add_session_config_entry("session.use_env_allocators", "1")  # no other session uses the arena below
    monkeypatch.setattr(backend, "session_options", lambda: options)

    def run(strategy):
        memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
        arena = ort.OrtArenaCfg({"max_mem": ROOM, "arena_extend_strategy": STRATEGIES[strategy]})
        ort.create_and_register_allocator(memory, arena)
        outputs_of("block-gather", CASE, tile=64)

    return run


def test_growing_tiles_are_not_all_held_at_once(run_in_small_arena):
    asked_of_cuda = Cuda.provider_options(SimpleNamespace(index=0, _stream=64))
    run_in_small_arena(asked_of_cuda.get("arena_extend_strategy", "kNextPowerOfTwo"))
    with pytest.raises(RuntimeError, match="smaller than requested"):  # so the arena is small enough to tell
        run_in_small_arena("kSameAsRequested")
