"""A training step of the GPT-2 in `transformers`: zero the gradients, forward, backward, Adam."""

from importlib.util import find_spec
from typing import Any

import torch

from kernelmark.backend import Array
from kernelmark.backends.torch.device import Torch
from kernelmark.backends.torch.formulas import compile_static
from kernelmark.backends.torch.gpt2_case import LEARNING_RATE, Gpt2Step
from kernelmark.backends.torch.sdpa import attention_operator
from kernelmark.errors import Unsupported
from kernelmark.registry import Plan


def build_model(case: Gpt2Step, backend: Torch, attention: str = "sdpa") -> Any:
    """The model on the device, with dropout off. Nothing is downloaded."""
    if not find_spec("transformers"):
        raise Unsupported("gpt2-step needs transformers in the worker's interpreter: pip install transformers")
    backend.require(case.training_bytes())
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        vocab_size=case.vocab,
        n_positions=case.positions,
        n_embd=case.width,
        n_layer=case.layers,
        n_head=case.heads,
        attn_pdrop=0.0,
        embd_pdrop=0.0,
        resid_pdrop=0.0,
        bos_token_id=None,
        eos_token_id=None,
        attn_implementation=attention,
    )
    model = GPT2LMHeadModel(config).to(backend.torch_device).train()
    model.loss_type = "ForCausalLM"  # its default, which it would otherwise warn of
    return model


def training_step(case: Gpt2Step, backend: Torch, model: Any, forward: Any = None, **details: Any) -> Plan:
    """Train `model`, by way of `forward` where that is a compiled form of it. Each check starts from the first step."""
    weights = [model.transformer.get_parameter(tensor.name) for tensor in case.weights]
    optimizer = torch.optim.Adam(weights, lr=LEARNING_RATE, capturable=backend.timer == "graph")

    def reset() -> None:  # in place, since a captured graph holds the addresses
        for weight, tensor in zip(weights, case.weights, strict=True):
            backend.refill(weight, tensor)
            for state in optimizer.state[weight].values():
                state.zero_()

    def step(tokens: Array) -> tuple[Array, ...]:
        optimizer.zero_grad()
        with torch.enable_grad():
            loss = (forward or model)(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        return (loss.detach(), *(weight.grad for weight in weights))

    return Plan(step, reset=reset, details=details)


def eager(case: Gpt2Step, backend: Torch) -> Plan:
    return training_step(case, backend, build_model(case, backend, attention="eager"))


def compiled(case: Gpt2Step, backend: Torch) -> Plan:
    model = build_model(case, backend)
    return training_step(case, backend, model, compile_static(model, backend, fullgraph=False))


def sdpa(case: Gpt2Step, backend: Torch) -> Plan:
    model, tokens = build_model(case, backend), backend.upload(case.inputs(0)[0])
    # Needing gradients can change the operator, as it does on MPS.
    return training_step(case, backend, model, operator=attention_operator(lambda: model(input_ids=tokens)))
