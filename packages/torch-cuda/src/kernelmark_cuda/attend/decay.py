"""Launch decay attention: `scan` where there are several chunks, then `scores`, then one of the two combiners."""

from typing import Any

import torch

from kernelmark.workloads import DecayAttention
from kernelmark_cuda import launch
from kernelmark_cuda.attend.chunking import TILE, Chunking
from kernelmark_cuda.attend.decay_kernels import combine, combine_row, scan, scores
from kernelmark_cuda.attend.sizes import cdiv, padded
from kernelmark_cuda.plans import Run
from kernelmark_cuda.relaunch import Launch


def prepare(case: DecayAttention, chunking: Chunking, q: torch.Tensor, v: torch.Tensor, decay: torch.Tensor) -> Run:
    """A function of tensors like `q, v, decay`."""
    card = launch.card(q.device)
    matrices, chunk, share = case.batch * case.heads, chunking.chunk_of(case), chunking.share(case)
    chunks, splits = cdiv(case.time, chunk), cdiv(case.latent, share)
    by_row = chunks == 1 and splits >= 16
    rows = 1 if by_row else 16 if splits > 1 else TILE
    block_latent = min(128 // case.item_size, padded(case.latent))
    block_embd = min(256 if by_row else 128 // case.item_size, padded(case.embd))
    across = matrices * cdiv(case.embd, block_embd)
    # Programmatic dependent launch: a combiner is already waiting on the card when the last score is written.
    early = card.arch >= 90 and not launch.INTERPRETED
    arguments = {
        "q_strides": q.stride(),
        "v_strides": v.expand(case.output_shape).stride(),
        "decay_stride": decay.stride(0),
        "heads": case.heads,
        "time": case.time,
        "latent": case.latent,
        "embd": case.embd,
        "chunk": chunk,
        "splits": splits,
        "share": share,
        "ROWS": rows,
        "BLOCK_LATENT": block_latent,
        "BLOCK_EMBD": block_embd,
        "PRODUCTS": chunking.products,
        "EARLY": early,
    }

    def ready(kernel: Any, programs: int, **own: Any) -> Launch:
        wanted = {name: value for name, value in arguments.items() if name in kernel.arg_names}
        return Launch(kernel, programs, q.device, **(wanted | own))

    carry = ready(scan, across * cdiv(case.latent, block_latent))
    score = ready(
        scores,
        chunking.tiles(case) * splits,
        BLOCK_LATENT=chunking.block_latent,
        num_stages=chunking.stages,
        maxnreg=255 if card.arch == 100 else None,  # there, ptxas would spill to meet a limit of its own choosing
    )
    finish = ready(
        combine_row if by_row else combine,
        across * cdiv(case.time, rows),
        launch_pdl=early,
        num_warps=8 if by_row else 4,
        num_stages=2,
    )
    shape, partial_size = case.output_shape, matrices * case.time * splits * chunk
    states_size = matrices * (chunks - 1) * case.latent * case.embd

    def run(q: torch.Tensor, v: torch.Tensor, decay: torch.Tensor) -> torch.Tensor:
        partial, states, out = q.new_empty(partial_size, dtype=torch.float32), None, q.new_empty(shape)
        if states_size:
            states = q.new_empty(states_size)
            carry(q, v, decay, states)
        score(q, partial)
        finish(v, decay, partial, out, *(() if by_row else (q, states)))
        return out

    return run
