"""The module `tensorrt`, as far as building and running a network with one input goes.

A plan is the ONNX file with the shapes that it was built for. Like TensorRT, a call that fails logs why and gives
False or None. tests/engines.py builds real engines.
"""

import contextlib
import enum
import importlib.machinery
import math
import pickle
import sys
import types

from stand_in import memory, networks, streams
from stand_in.cuda_api import runtime
from stand_in.graphs import Node
from stand_in.rules import CudaError, forbid_in_capture, violation

_ALIGNMENT = 256

NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1})
BuilderFlag = enum.IntEnum("BuilderFlag", {"TF32": 6})
ExecutionContextAllocationStrategy = enum.IntEnum(
    "ExecutionContextAllocationStrategy", {"STATIC": 0, "USER_MANAGED": 2}
)


class ILogger:
    Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE", start=0)


def _refuse(logger: ILogger, reason: str, result=False):
    logger.log(ILogger.Severity.ERROR, reason)
    return result


def _is_between(least, shape, most) -> bool:
    return len(shape) == len(least) and all(a <= b <= c for a, b, c in zip(least, shape, most, strict=True))


class OnnxParser:
    def __init__(self, definition, logger):
        self._definition, self._error = definition, None

    def parse(self, data):
        try:
            networks.load(bytes(data))
        except Exception as error:  # ONNX Runtime's errors share no base class
            self._error = str(error)
            return False
        self._definition.onnx = bytes(data)
        return True

    def get_error(self, index):
        return types.SimpleNamespace(desc=lambda: self._error)


class OptimizationProfile:
    def set_shape(self, name, least, usual, most):
        if not _is_between(least, usual, most):
            raise ValueError("the shapes of a profile are out of order")
        self.name, self.least, self.most = name, tuple(least), tuple(most)


class BuilderConfig:
    __slots__ = ("max_aux_streams", "profile")  # so that a misspelt setting is an error

    def __init__(self):
        self.profile = None

    def clear_flag(self, flag):
        BuilderFlag(flag)

    def add_optimization_profile(self, profile):
        self.profile = profile
        return 0


class Builder:
    create_builder_config = BuilderConfig
    create_optimization_profile = OptimizationProfile

    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        if flags != 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED:
            raise NotImplementedError("the stand-in has only strongly typed networks")
        return types.SimpleNamespace(onnx=None)

    def build_serialized_network(self, definition, config):
        forbid_in_capture("building an engine")
        network, profile = networks.load(definition.onnx), config.profile
        if profile is None and None in network.input_shape:
            return _refuse(self._logger, "the input has a free axis, and there is no profile", None)
        least, most = (profile.least, profile.most) if profile else [network.input_shape] * 2
        fits = all(
            side in (None, a) and side in (None, b) for side, a, b in zip(network.input_shape, least, most, strict=True)
        )
        if not fits or (profile and profile.name != network.input_name):
            return _refuse(self._logger, "the profile does not fit the network's input", None)
        return pickle.dumps((definition.onnx, least, most))


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, plan):
        forbid_in_capture("loading an engine")
        return Engine(self._logger, *pickle.loads(plan))


class Engine:
    def __init__(self, logger, data, least, most):
        self.logger, self.network, self.least, self.most = logger, networks.load(data), least, most
        self.device_memory_size_v2 = math.ceil(self.network.scratch_bytes(most) / _ALIGNMENT) * _ALIGNMENT

    def create_execution_context(self, strategy=ExecutionContextAllocationStrategy.STATIC):
        return ExecutionContext(self, ExecutionContextAllocationStrategy(strategy))


class ExecutionContext:
    """It allocates scratch memory for the largest shape of its engine's profile, unless the caller manages that."""

    def __init__(self, engine, strategy):
        self._engine, self._addresses, self._has_run = engine, {}, False
        self._shape = engine.least if engine.least == engine.most else None
        self._scratch = self._owned = None
        owns_scratch = strategy == ExecutionContextAllocationStrategy.STATIC
        # Every context has some state on the device, which a graph that was captured from it goes on using.
        self._owned = runtime.malloc(_ALIGNMENT + engine.device_memory_size_v2 * owns_scratch)
        if owns_scratch:
            self._scratch = self._owned + _ALIGNMENT

    def __del__(self):
        if self._owned and not sys.is_finalizing():
            with contextlib.suppress(CudaError):  # it is recorded
                runtime.free(self._owned)

    def set_device_memory(self, address, size):
        if address % _ALIGNMENT or size < self._engine.device_memory_size_v2:
            raise violation("scratch memory for an engine that is misaligned or too small")
        self._scratch = address

    def set_input_shape(self, name, shape):
        engine = self._engine
        if name != engine.network.input_name or not _is_between(engine.least, shape, engine.most):
            return _refuse(engine.logger, f"the shape {shape} of {name} is outside the profile")
        self._shape, self._has_run = tuple(shape), False
        return True

    def get_tensor_shape(self, name):
        network = self._engine.network
        return {network.input_name: self._shape, network.output_name: network.output_shape(self._shape)}[name]

    def set_tensor_address(self, name, address):
        network = self._engine.network
        if name not in (network.input_name, network.output_name) or address % _ALIGNMENT:
            return _refuse(self._engine.logger, f"{name} is no tensor, or its address is misaligned")
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        network, shape, state = self._engine.network, self._shape, self._owned
        if shape is None or self._scratch is None or len(self._addresses) < 2:
            return _refuse(self._engine.logger, "a shape, an address or the scratch memory is not set")
        if not self._has_run:
            forbid_in_capture("a context's first run with its shape")
            self._has_run = True
        source, target = self._addresses[network.input_name], self._addresses[network.output_name]
        scratch = range(self._scratch, self._scratch + self._engine.device_memory_size_v2)

        def run():
            memory.check_allocated(state, 1, "an execution context")
            memory.check_allocated(scratch.start, len(scratch), "an engine's scratch work")
            memory.poison(scratch.start, len(scratch))
            values = network.run(memory.array_at(source, shape, network.input_type, "an engine's input"))
            memory.array_at(target, values.shape, values.dtype, "an engine's output")[...] = values

        streams.enqueue(stream, Node("engine", f"engine {'×'.join(map(str, shape))}", run, scratch))
        return True


def install() -> None:
    module = sys.modules["tensorrt"] = types.ModuleType("tensorrt")
    module.__spec__, module.__version__ = importlib.machinery.ModuleSpec("tensorrt", None), "10.3.0"
    enums = (BuilderFlag, ExecutionContextAllocationStrategy, NetworkDefinitionCreationFlag)
    for public in (Builder, ILogger, OnnxParser, Runtime, *enums):
        setattr(module, public.__name__, public)
