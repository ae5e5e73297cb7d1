"""The peer: decay attention as a plain graph on ONNX Runtime's WebGPU provider, where that is installed.

It gets every advantage that a user would give it: the inputs are already on its device, and the decay's powers are
worked out beforehand. Its output is fetched in each call, since that is the only way to wait for it.
"""

import os
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np

from kernelmark.backend import Call
from kernelmark.errors import Unsupported
from kernelmark.registry import Plan, kernel
from kernelmark.workloads import DecayAttention
from kernelmark_wgpu import adapter
from kernelmark_wgpu.arrays import Array, Fetched
from kernelmark_wgpu.device import WebGPU

PEER = "onnxruntime-ep-webgpu"


def _refusal(backend: WebGPU) -> str | None:
    if not all(map(find_spec, ("onnxruntime_ep_webgpu", "onnxruntime", "onnx"))):
        return f'not installed; set KERNELMARK_WITH="{PEER} onnxruntime onnx" for nox, or pip install those'
    if backend.timer != "host":
        return "it holds a WebGPU device of its own, which only the host's clock can time; use --timer host"
    if len(adapter.candidates(backend.adapters, software=False)) > (0 if backend.software else 1):
        return "it chooses its own adapter, and might take another; hide the others, as with VK_DRIVER_FILES"
    return None


def _model(case: DecayAttention) -> bytes:
    from onnx import helper

    element = helper.np_dtype_to_tensor_dtype(np.dtype(case.dtype))
    q, v, _ = case.inputs(0)
    shapes = {"q": q.shape, "v": v.shape, "powers": (case.heads, case.time, case.time), "out": case.output_shape}
    *inputs, output = (helper.make_tensor_value_info(name, element, shape) for name, shape in shapes.items())
    nodes = [
        helper.make_node("Transpose", ["q"], ["k"], perm=[0, 1, 3, 2]),
        helper.make_node("MatMul", ["q", "k"], ["scores"]),
        helper.make_node("Mul", ["scores", "powers"], ["weights"]),
        helper.make_node("MatMul", ["weights", "v"], ["out"]),
    ]
    graph = helper.make_graph(nodes, case.workload, inputs, [output])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


@cache
def _provider() -> Any:
    import onnxruntime
    import onnxruntime_ep_webgpu as plugin

    onnxruntime.set_default_logger_severity(3)  # errors only
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return next((found for found in onnxruntime.get_ep_devices() if found.ep_name == plugin.get_ep_name()), None)


def _session(case: DecayAttention, backend: WebGPU) -> Any:
    import onnxruntime

    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = str(int(backend.software))
    if _provider() is None:
        raise Unsupported("it finds no adapter")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a pool would spin beside the other kernels
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices([_provider()], {})
    try:
        return onnxruntime.InferenceSession(_model(case), options, enable_fallback=False)
    except Exception as error:  # its errors have no class of their own for this
        if "No supported adapters" not in str(error):
            raise
        raise Unsupported("it can't use this driver; as a software adapter, Mesa 22 is too old and 26 works") from error


@kernel("decay-attention", backend="wgpu", name=PEER)
def onnx_runtime(case: DecayAttention, backend: WebGPU) -> Plan:
    if reason := _refusal(backend):
        raise Unsupported(reason)
    backend.require_binding("the scores", (case.batch, case.heads, case.time, case.time), case.dtype)
    session = _session(case, backend)

    def bind(*inputs: Array) -> Call:
        q, v, decay = (backend.download(array)[0] for array in inputs)
        lag = np.abs(np.arange(case.time)[:, None] - np.arange(case.time))
        powers = np.tril(decay[:, None, None] ** lag, -1).astype(case.dtype)
        binding = session.io_binding()
        for name, values in {"q": q, "v": v, "powers": powers}.items():
            binding.bind_cpu_input(name, values)  # copies them to the device now
        binding.bind_output("out")

        def call() -> Fetched:
            session.run_with_iobinding(binding)
            return Fetched(binding.copy_outputs_to_cpu()[0])

        return call

    return Plan(bind=bind, copies=True, details={name: version(name) for name in (PEER, "onnxruntime")})
