import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from kernelmark.algorithms import plain
from kernelmark.errors import Unsupported
from kernelmark.measure.parity import Output, judge
from kernelmark.workloads import Gram, NewtonSchulz
from kernelmark.workloads.precision import numpy_dtype
from kernelmark_ort.binding import plan, trace
from kernelmark_ort.graph import Graph
from kernelmark_ort.plain import FRAMEWORK

slices = st.builds(slice, st.sampled_from([None, 0, 1, -3]), st.sampled_from([None, -1, 4, 99]), st.integers(1, 3))


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.tuples(slices, st.none(), slices) | st.tuples(st.just(...), slices) | st.tuples(slices, st.just(...), slices))
def test_values_index_as_numpy_does(backend, index):
    case = Gram(batch=4, rows=5, cols=4)
    (x,) = case.inputs(0)
    (out,) = trace(lambda x: 2.0 * x[index], case, backend).bind(backend.upload(x))()
    np.testing.assert_array_equal(backend.get(out), 2 * x.values[index], strict=True)


def test_newton_schulz_keeps_its_coefficients_in_bfloat16():
    """The CPU provider has no bfloat16, so onnx's own evaluator runs the graph."""
    case, graph = NewtonSchulz(rows=64, cols=64, dtype="bfloat16"), Graph()
    x, inputs = graph.value(case.input_shape, case.dtype), case.inputs(0)
    model, _ = graph.finish([x], [plain.newton_schulz(case, FRAMEWORK)(x)])
    onnx.checker.check_model(model, full_check=True)
    (out,) = ReferenceEvaluator(model).run(None, {x.name: inputs[0].values.astype(numpy_dtype(case.dtype))})
    output = Output(out.astype(np.float32), out.dtype.name)
    assert judge([output], case.oracle(inputs), case.dtype, case.limit(case.dtype)).problem is None


def test_a_new_output_holds_no_answer(backend):
    case = Gram(rows=8, cols=8)
    call = trace(lambda x: x @ x.mT, case, backend).bind(*map(backend.upload, case.inputs(0)))
    assert np.isnan(backend.get(call.outputs[0])).all()


def test_only_ort_values_download(backend):
    with pytest.raises(TypeError, match="not ndarray"):
        backend.download(np.zeros(2))


def test_the_arenas_refusal_is_out_of_memory(backend):
    case = Gram(rows=2**28, cols=1)  # the product is larger than any address space
    call = trace(lambda x: (x @ x.mT)[:1, :1], case, backend).bind(
        backend.empty(case.input_shape, onnx.TensorProto.FLOAT)
    )
    with pytest.raises(RuntimeError) as raised:
        call()
    assert backend.is_out_of_memory(raised.value)
    assert not backend.is_out_of_memory(RuntimeError("no such node"))


def test_a_model_is_not_given_contiguous_inputs_under_another_layout_s_name(backend):
    with pytest.raises(Unsupported, match="no strides"):
        plan(None, Gram(layout="transposed"), backend)
