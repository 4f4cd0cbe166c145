"""ONNX networks, computed by ONNX Runtime on the CPU for the stand-ins of TensorRT and of the CUDA provider."""

import functools
import math

import numpy as np
import onnx
import xxhash
from onnxruntime import InferenceSession, SessionOptions

# Operators that an engine fuses into the layer before them, or that only rename memory.
_IN_PLACE = {"BatchNormalization", "Cast", "Clip", "Flatten", "Identity", "PRelu", "Relu", "Reshape", "Sigmoid"}
_LARGEST_SHAPE_CONSTANT = 64  # elements; a larger constant is a weight, whose values no shape depends on

# Tests run the same pictures through the same networks again and again.
_outputs: dict[tuple[str, tuple[int, ...], str], np.ndarray] = {}


class Network:
    """A network with one input and one output. An axis of `input_shape` that is free is None."""

    def __init__(self, data: bytes) -> None:
        options = SessionOptions()
        options.intra_op_num_threads, options.log_severity_level, options.enable_cpu_mem_arena = 1, 4, False
        self._session = InferenceSession(data, options, providers=["CPUExecutionProvider"])
        self._digest, self._outline = xxhash.xxh3_128_hexdigest(data), _without_weights(data)
        (source,), (target,) = self._session.get_inputs(), self._session.get_outputs()
        self.input_name, self.output_name = source.name, target.name
        self.input_shape = tuple(side if isinstance(side, int) else None for side in source.shape)
        self.input_type = np.dtype({"tensor(float)": np.float32, "tensor(float16)": np.float16}[source.type])

    def run(self, batch: np.ndarray) -> np.ndarray:
        """The output for a batch, which is taken one image at a time if the network allows that."""
        parts = [batch] if self.input_shape[0] else np.split(batch, len(batch))
        return np.concatenate([self._remembered(part) for part in parts])

    def _remembered(self, part: np.ndarray) -> np.ndarray:
        key = (self._digest, part.shape, xxhash.xxh3_128_hexdigest(part.tobytes()))
        if key not in _outputs:
            _outputs[key] = self._session.run(None, {self.input_name: part})[0]
        return _outputs[key]

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.run(np.broadcast_to(np.zeros((), self.input_type), input_shape)).shape

    def scratch_bytes(self, input_shape: tuple[int, ...]) -> int:
        """An estimate of an engine's scratch memory: the most bytes of activations that are alive at one time."""
        for axis, side in zip(self._outline.graph.input[0].type.tensor_type.shape.dim, input_shape, strict=True):
            axis.dim_value = side
        graph = onnx.shape_inference.infer_shapes(self._outline, data_prop=True).graph
        sizes = {value.name: _bytes_of(value.type.tensor_type) for value in graph.value_info}
        last_use = {name: index for index, node in enumerate(graph.node) for name in node.input}
        alive, most = {}, 0
        for index, node in enumerate(graph.node):
            read = sum(alive.pop(name, 0) for name in node.input if last_use[name] == index)
            alive |= {name: sizes.get(name, 0) for name in node.output}
            most = max(most, sum(alive.values()) + (0 if node.op_type in _IN_PLACE else read))
        return most


def _bytes_of(tensor: onnx.TypeProto.Tensor) -> int:
    element = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
    return element * math.prod(axis.dim_value for axis in tensor.shape.dim)


def _without_weights(data: bytes) -> onnx.ModelProto:
    """The model with inputs in place of its weights, which makes the inference of its shapes quick."""
    model = onnx.load_model_from_string(data)
    graph = model.graph
    for weight in [each for each in graph.initializer if math.prod(each.dims) > _LARGEST_SHAPE_CONSTANT]:
        graph.input.append(onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
        graph.initializer.remove(weight)
    del graph.value_info[:]
    return onnx.load_model_from_string(model.SerializeToString())  # a copy, since protobuf keeps what is removed


@functools.lru_cache(maxsize=16)
def load(data: bytes) -> Network:
    return Network(data)
