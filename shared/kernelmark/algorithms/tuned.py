"""The `tuned` kernels that every array framework shares: which algorithm a case gets, and with which options.

A backend describes its device in a `Target`, and turns the functions made here into its own kind of plan.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, isqrt
from typing import Any

from kernelmark.algorithms import chunks, plain
from kernelmark.algorithms.plain import Framework, Function
from kernelmark.algorithms.schedule import Schedule
from kernelmark.algorithms.tiles import Pieces, TiledProducts
from kernelmark.backend import Array
from kernelmark.registry import Config
from kernelmark.workloads import Case, DecayAttention, NewtonSchulz
from kernelmark.workloads.newton_schulz import EPSILON

SCHEDULES = ("auto", "plain", "single", "paired", "gram")
PANELS = {"panel": [64, 128, 192, 256, 384, 512, 1024, 2048]}
CHUNKS = {"chunk": [32, 64, 128, 256, 512]}

_MOST_PANELS = 32  # the number of operations to launch or compile grows as its square
_FEWEST_ROWS_FOR_GRAM = 96  # with fewer, it has up to twice the plain form's error
_FEWEST_ROWS_FOR_PAIRS = 1536  # a pair saves one product, and adds eleven sums
_SMALL_STATE = 2**16  # values


@dataclass(frozen=True, kw_only=True)
class Target:
    """What decides whether an algorithm pays on a device, for one case."""

    accelerator: bool = False
    coarse: bool = False  # whether the plain form multiplies in 16 bits, which is quicker there than float32
    slow_sums: bool = False  # whether sums run on one thread, so that the many in paired steps cost more than they save
    block_height: int | None = None  # in tiles, for a framework that copies what it slices; otherwise there is no limit

    @property
    def copies(self) -> bool:
        return self.block_height is not None


def widened(function: Function, case: Case, framework: Framework) -> Function:
    """The function in float32, with its result rounded once."""
    if case.dtype == "float32":
        return function
    cast = framework.cast
    return lambda *inputs: cast(function(*(cast(x, framework.float32) for x in inputs)), inputs[0].dtype)


def default_panel(case: NewtonSchulz, target: Target, threads: int = 1) -> int:
    """Eight even panels, unless they would be too small to keep the device busy."""
    rows = min(case.rows, case.cols)
    for_two_threads = 256 if target.coarse else 128
    smallest = 2048 if target.accelerator else for_two_threads * max(1, isqrt(threads // 2))
    count = min(max(round(rows / smallest), 1), 8)
    multiple = 256 if target.accelerator else 16
    return multiple * ceil(rows / (count * multiple))


def _gram_pays(rows: int, cols: int, target: Target) -> bool:
    """Whether the Gram iteration saves more than its extra sums and operations cost, even in a single panel."""
    saved_for_each_entry = 12 * cols - 14 * rows  # FLOPs in five steps, for each entry of XXᵀ
    extra_for_each_entry = 10_000 if target.copies else 8000
    worth_the_launches = saved_for_each_entry * rows**2 >= 2**35 or not target.accelerator
    return saved_for_each_entry >= extra_for_each_entry and worth_the_launches


def choose_schedule(case: NewtonSchulz, target: Target, panel: int, schedule: str) -> str:
    """Resolve `auto`. The schedules that save most round more, so they need float32."""
    if schedule != "auto":
        return schedule
    rows, cols = sorted((case.rows, case.cols))
    fewest_rows = 1280 if target.copies else 512  # below this, the panels' bookkeeping costs what their products save
    several_panels = rows > 3 * panel and rows >= fewest_rows
    if case.steps > 1 and not target.coarse:
        if rows >= _FEWEST_ROWS_FOR_GRAM and _gram_pays(rows, cols, target):
            return "gram"
        if several_panels and rows >= _FEWEST_ROWS_FOR_PAIRS and not target.slow_sums:
            return Schedule.choose(rows, cols, case.steps, pairs=True).name
    return "single" if several_panels else "plain"


def keeps_dtype(schedule: str, target: Target) -> bool:
    """Whether Newton-Schulz multiplies as the plain form does. If not, it is in float32 throughout."""
    return schedule == "plain" or (schedule == "single" and target.coarse)


def newton_schulz(case: NewtonSchulz, framework: Framework, target: Target, panel: int, schedule: str) -> Function:
    """`schedule` is what `choose_schedule` gave."""
    if schedule == "plain":
        return plain.newton_schulz(case, framework)
    driver = Schedule.choose(case.rows, case.cols, case.steps, pairs=True, name=schedule, spare_bits=True)
    exact = schedule != "single"
    products = TiledProducts(framework, min(case.rows, case.cols), panel, target.block_height or _MOST_PANELS, exact)
    # Putting the last factor's identity into its matrix saves a pass over X. After fewer steps, that rounds more.
    absorbs_identity = exact and case.steps >= 4

    def run(g: Array) -> Array:
        x = driver.orient(g)
        factor, x = driver.all_but_last_product(Pieces(x / (framework.norm(x) + EPSILON)), products)
        if absorbs_identity:
            x = products.general(products.shifted(factor.matrix, factor.identity), x)
        else:
            x = factor.apply(x, products)
        return driver.orient(products.whole(x))

    return run if keeps_dtype(schedule, target) else widened(run, case, framework)


def default_chunk(case: DecayAttention, target: Target) -> int:
    """The whole sequence, which means the plain form, unless chunks save enough to pay for their extra operations."""
    widths, state = case.latent + case.embd, case.latent * case.embd
    chunk = 64 if state <= _SMALL_STATE else 256
    plain_flops, chunked_flops = 2 * case.time * widths, 2 * chunk * widths + 4 * state  # for each step
    margin = (16 if target.accelerator else 4) if target.coarse else 1.5
    scores = case.batch * case.heads * case.time**2
    long_enough = case.time >= 6 * chunk and scores >= (2048 if target.accelerator else 384) ** 2
    return chunk if long_enough and plain_flops >= margin * chunked_flops else case.time


def decay_attention(case: DecayAttention, framework: Framework, chunk: int) -> Function:
    if chunk >= case.time:
        return plain.decay_attention(case, framework)
    return widened(chunks.decay_attention(case, framework, chunk), case, framework)


def scratch_bytes(case: Case, item_size: int, chunk: int | None = None) -> int:
    """Roughly what the intermediates need at once."""
    if not isinstance(case, DecayAttention):
        return 2 * plain.scratch_bytes(case, 4)
    if chunk is None or chunk >= case.time:
        return plain.scratch_bytes(case, item_size)
    return chunks.scratch_bytes(case, chunk)


def _illegal_size(name: str, value: Any, least: int) -> str | None:
    return None if isinstance(value, int) and value >= least else f"{name} must be a whole number, at least {least}"


def illegal_panel(case: NewtonSchulz, panel: int, schedule: str = "auto") -> str | None:
    if schedule not in SCHEDULES:
        return f"schedule must be one of {', '.join(SCHEDULES)}"
    return _illegal_size("panel", panel, -(-min(case.rows, case.cols) // _MOST_PANELS))


def illegal_chunk(chunk: int) -> str | None:
    return _illegal_size("chunk", chunk, 1)


def options(workload: str, target_of: Callable[[Any, Any], Target]) -> dict[str, Any]:
    """The arguments of `kernel` for a workload's `tuned`. `target_of` takes the case and the backend."""

    def default(case: Any, backend: Any) -> Config:
        target = target_of(case, backend)
        if workload == "newton-schulz":
            return {"panel": default_panel(case, target, backend.device.threads or 1)}
        return {"chunk": default_chunk(case, target)}

    space, illegal = (PANELS, illegal_panel) if workload == "newton-schulz" else (CHUNKS, illegal_chunk)
    return {"name": "tuned", "space": space, "default": default, "illegal": illegal}
