"""The stand-in GPU itself: it computes and counts rightly, and it notices each mistake that it claims to."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import toys
from stand_in.rules import CudaError

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("stand_in")]

KERNELS = """
extern "C" {
__global__ void add_one(int* values) { values[threadIdx.x] += 1; }

__global__ void gather(const int* values, int* out) {
    __shared__ int sum, bits, largest;
    if (threadIdx.x == 0) sum = bits = largest = 0;
    __syncthreads();
    for (int i = 0; i < threadIdx.x % 7; ++i) {  // threads leave at different times
        const int value = values[threadIdx.x] + i;
        atomicAdd(&sum, value), atomicOr(&bits, value), atomicMax(&largest, value);
    }
    __syncthreads();
    if (threadIdx.x == 0) out[0] = sum, out[1] = bits, out[2] = largest;
}

__global__ void lacks_a_barrier(int* out) {
    __shared__ volatile int shared;
    if (threadIdx.x == 0) shared = 7;
    out[threadIdx.x] = shared;
}

__global__ void splits_at_barriers(int* out) {
    if (threadIdx.x < 32) { asm volatile("bar.sync 0;"); out[0] = 1; } else { out[1] = 2; asm volatile("bar.sync 1;"); }
}

__global__ void chases(int* next, int steps) {
    int at = 0;
#pragma unroll 1
    for (int i = 0; i < steps * (threadIdx.x == 3); ++i) at = next[at];
    next[1] = at;
}
}
"""


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def kernel(cupy):
    return lambda name: cupy.RawKernel(KERNELS, name)


@pytest.fixture
def refused(stand_in):
    """Checks that a call raises, and is recorded, for the given reason."""

    def check(reason, call, *arguments):
        with pytest.raises(CudaError, match=reason):
            call(*arguments)
        assert reason in stand_in.take_violations()[0]

    return check


def test_a_block_shares_memory_across_barriers(cupy, kernel):
    values, out = np.random.default_rng(0).integers(0, 500, 100, np.int32), cupy.zeros(3, np.int32)
    kernel("gather")((1,), (100,), (cupy.asarray(values), out))
    seen = [value + step for thread, value in enumerate(values) for step in range(thread % 7)]
    assert out.get().tolist() == [sum(seen), np.bitwise_or.reduce(seen), max(seen)]


def test_a_missing_barrier_gives_a_wrong_result(cupy, kernel):
    out = cupy.zeros(64, np.int32)
    kernel("lacks_a_barrier")((1,), (64,), (out,))
    assert out.get()[63] != 7


def test_threads_at_different_barriers_are_refused(cupy, kernel, refused):
    kernel("splits_at_barriers")((1,), (64,), (cupy.zeros(2, np.int32),))
    refused("different barriers", cupy.cuda.runtime.deviceSynchronize)


def test_a_kernel_may_not_leave_its_memory(cupy, kernel, refused):
    values = cupy.ndarray(64, np.int32, cupy.cuda.MemoryPointer(cupy.cuda.Memory(256), 0))
    kernel("add_one")((1,), (65,), (values,))
    refused("not allocated", cupy.cuda.runtime.deviceSynchronize)


def test_the_longest_thread_is_counted(cupy, kernel, stand_in):
    for steps in (100, 200, 300):
        kernel("chases")((1,), (8,), (cupy.zeros(2, np.int32), np.int32(steps)))
    cupy.cuda.runtime.deviceSynchronize()
    first, second, third = (launch.longest_thread for launch in stand_in.launches)
    assert third - second == second - first and 300 <= second - first <= 1000  # a load, a count and a jump at least


def test_work_runs_only_when_it_is_waited_for_and_transfers_are_counted(cupy, stand_in):
    import cupyx

    runtime, stream = cupy.cuda.runtime, cupy.cuda.Stream(non_blocking=True)
    rows, pinned = np.arange(40, dtype=np.uint8).reshape(4, 10), cupyx.zeros_pinned((4, 6), np.uint8)
    device = cupy.empty((4, 6), np.uint8)
    runtime.memcpy2DAsync(device.data.ptr, 6, rows.ctypes.data, 10, 6, 4, runtime.memcpyHostToDevice, stream.ptr)
    runtime.memcpyAsync(pinned.ctypes.data, device.data.ptr, 24, runtime.memcpyDeviceToHost, stream.ptr)
    assert not pinned.any()
    stream.synchronize()
    assert np.array_equal(pinned, rows[:, :6])
    assert [(each.size, each.pinned) for each in stand_in.uploads + stand_in.downloads] == [(24, False), (24, True)]


def test_a_graph_knows_its_longest_chain(cupy, kernel, stand_in):
    main, side = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    add_one, (left, right) = kernel("add_one"), (cupy.zeros(1, np.int32) for _ in range(2))
    add_one.compile()
    cupy.cuda.runtime.deviceSynchronize()

    def add(times, values, stream):
        for _ in range(times):
            add_one((1,), (1,), (values,), stream=stream)

    main.begin_capture()
    add(1, left, main)
    side.wait_event(main.record())
    add(2, left, main)
    add(4, right, side)
    main.wait_event(side.record())
    add(1, right, main)
    graph = main.end_capture()
    assert (stand_in.graphs[0].count, stand_in.graphs[0].longest_chain) == (8, 6)
    graph.launch(main)
    main.synchronize()
    assert (left.item(), right.item()) == (3, 5)


def test_a_capture_refuses_allocation_and_a_branch_that_is_not_joined(cupy, refused):
    main, side = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    values = cupy.empty(1)
    main.begin_capture()
    refused("cudaMalloc", cupy.cuda.runtime.malloc, 8)
    refused("spoilt", main.end_capture)
    main.begin_capture()
    side.wait_event(main.record())
    values.data.memset_async(0, 8, side)
    refused("not joined", main.end_capture)


@pytest.fixture
def engine():
    """A Relu between two products, for up to 64 rows: 64 × 256 floats are alive at most."""
    import tensorrt as trt

    nodes = [toys.node("MatMul", "x wide", "a"), toys.node("Relu", "a", "b"), toys.node("MatMul", "b narrow", "y")]
    data = toys.onnx_bytes(nodes, {"wide": np.ones((4, 256)), "narrow": np.ones((256, 2))}, ["n", 4], ["y"])
    builder = trt.Builder(None)
    network = builder.create_network(1 << trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    assert trt.OnnxParser(network, None).parse(data)
    profile.set_shape("x", (1, 4), (1, 4), (64, 4))
    config.add_optimization_profile(profile)
    return trt.Runtime(None).deserialize_cuda_engine(builder.build_serialized_network(network, config))


def test_a_context_takes_the_memory_of_its_largest_shape(engine, stand_in):
    assert engine.device_memory_size_v2 == 64 * 256 * 4
    contexts = [engine.create_execution_context() for _ in range(3)]
    del contexts[1:]
    assert stand_in.memory == pytest.approx(engine.device_memory_size_v2, rel=0.01)
    assert stand_in.peak_memory == 3 * stand_in.memory


def test_engines_that_may_overlap_cannot_share_scratch_memory(cupy, engine, refused):
    import tensorrt as trt

    main, side = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    scratch, source, target = (cupy.empty(size, np.uint8) for size in (engine.device_memory_size_v2, 16, 8))
    context = engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    context.set_device_memory(scratch.data.ptr, scratch.size)
    assert context.set_input_shape("x", (1, 4))
    assert context.set_tensor_address("x", source.data.ptr) and context.set_tensor_address("y", target.data.ptr)
    assert context.execute_async_v3(main.ptr)
    main.synchronize()
    main.begin_capture()
    side.wait_event(main.record())
    assert context.execute_async_v3(main.ptr) and context.execute_async_v3(side.ptr)
    main.wait_event(side.record())
    refused("same scratch memory", main.end_capture)


def test_torch_replays_on_another_stream_than_it_captured_on(cupy, stand_in):
    torch = pytest.importorskip("torch")
    values, graph, replayed_on = cupy.zeros(3, np.float32), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    tensor = torch.as_tensor(values, device="cuda")
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        tensor.copy_((tensor + 1) * 2)
    with torch.cuda.stream(replayed_on):
        graph.replay()
        graph.replay()
    assert values.get().tolist() == [0] * 3
    replayed_on.synchronize()
    assert values.get().tolist() == [6] * 3
    assert [node.name for node in stand_in.graphs[0].nodes] == ["add", "mul", "copy_"]


SWALLOWED = """
import contextlib, cupy, pytest

@pytest.mark.gpu
def test_frees_in_a_capture():
    memory, stream = cupy.cuda.Memory(8), cupy.cuda.Stream()
    stream.begin_capture()
    del memory
    with contextlib.suppress(Exception):
        stream.end_capture()

@pytest.mark.gpu
def test_does_no_harm():
    pass
"""


def test_a_breach_in_a_destructor_fails_its_own_test(tmp_path, monkeypatch):
    (tmp_path / "test_swallowed.py").write_text(SWALLOWED)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
    command = [sys.executable, "-m", "pytest", "-p", "stand_in.plugin", "--simulate", "-rEp"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "cudaFree during a capture" in result.stdout
    assert "ERROR test_swallowed.py::test_frees_in_a_capture" in result.stdout
    assert "ERROR test_swallowed.py::test_does_no_harm" not in result.stdout
