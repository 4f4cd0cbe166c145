"""What a GPU frame costs and what the device holds, counted on the stand-in; and the rules of graph capture."""

import gc
import weakref

import numpy as np
import pytest

import edgefr
import toys
from edgefr.backends.choose import backend_problem, open_backend
from edgefr.backends.trt_engines import pack_profiles
from edgefr.core.bands import Bands
from edgefr.engine.batches import _KEPT_PIXELS
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.self_check import sample_frame
from edgefr.graph.loading import load_graph
from edgefr.media.images import MAX_PIXELS
from edgefr.models.pack import load_pack
from edgefr.ops.cuda import Cuda

pytestmark = pytest.mark.gpu
CAPTURING = ["tensorrt", "torch"]


def opened(backend):
    if problem := backend_problem("cuda", backend):
        pytest.skip(problem)
    return open_backend("cuda", backend)


def on_gpu(pack, backend):
    return Pipeline(pack, opened(backend))


@pytest.mark.parametrize("backend", [*CAPTURING, "onnxruntime"])
def test_a_frame_is_uploaded_from_pinned_memory_and_downloaded_once(stand_in, toy, backend):
    pipeline = on_gpu(toy.pack, backend)
    pipeline.analyze(toys.frame())
    stand_in.reset()
    assert pipeline.analyze(toys.frame(seed=1)).face
    assert sum(upload.size for upload in stand_in.uploads) > 640 * 480 * 3
    assert len(stand_in.downloads) == 1 and not stand_in.graphs
    assert all(copy.pinned for copy in (*stand_in.uploads, *stand_in.downloads))


def test_a_picture_larger_than_the_staging_memory_arrives_whole():
    device, picture = Cuda(), np.random.default_rng(0).integers(0, 256, 70 * 2**20 + 5, np.uint8)
    with device.current():
        memory = device.xp.cuda.UnownedMemory(device.place(picture), picture.size, device)
        assert np.array_equal(
            device.xp.ndarray(picture.size, np.uint8, device.xp.cuda.MemoryPointer(memory, 0)).get(), picture
        )


def test_the_standard_networks_make_a_short_graph(stand_in, models):
    on_gpu(load_pack(pad="minifasnet", models=models), "torch").analyze(sample_frame())
    graph, choice = stand_in.graphs[-1], [item for item in stand_in.launches if item.name == "choose_face"][-1]
    assert graph.count < 400 and graph.longest_chain < 300
    assert choice.longest_thread < 1500


@pytest.mark.parametrize("backend", CAPTURING)
def test_a_pipeline_and_its_graphs_go_without_the_collector(toy, backend):
    gc.disable()
    try:
        pipeline = on_gpu(toy.pack, backend)
        pipeline.embed([pipeline.analyze(toys.frame()).crop])
        alive = weakref.ref(pipeline), weakref.ref(pipeline.backend)
        del pipeline
        assert [reference() for reference in alive] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("backend", CAPTURING)
def test_the_collector_destroys_no_old_graph_during_a_capture(toy, backend):
    old = [on_gpu(toy.pack, backend)]
    old[0].analyze(toys.frame())
    new = opened(backend)
    with new.device.current():
        buffer = new.device.buffer((4,), np.uint8, mirrored=True)

        def work():
            if old and new.device.xp.cuda.get_current_stream().is_capturing():
                cycle = [old.pop()]
                cycle.append(cycle)
                del cycle
                [[] for _ in range(200_000)]  # enough new objects to start a collection
            new.device.download(buffer)

        new.capture(work)()
        new.device.synchronize()
    assert not old and gc.isenabled()


@pytest.mark.parametrize("backend", CAPTURING)
def test_a_branch_that_fails_in_a_capture_raises_its_own_error(stand_in, backend):
    engine = opened(backend)
    device = engine.device
    with device.current():
        buffer = device.buffer((4,), np.uint8, mirrored=True)

        def spoil():
            if device.xp.cuda.get_current_stream().is_capturing():
                device.buffer((4,), np.uint8)

        with pytest.raises(RuntimeError, match="cudaMalloc"):
            engine.capture(lambda: device.branches([spoil, lambda: device.upload(buffer)]))
        assert stand_in.take_violations()
        engine.capture(lambda: device.download(buffer))()


def test_torch_captures_each_graph_on_streams_of_its_own(stand_in, toy):
    pipeline = on_gpu(toy.pack, "torch")
    for height in (480, 360):
        pipeline.analyze(toys.frame()[:height].copy())
    first, second = (graph.latest.keys() for graph in stand_in.graphs)
    assert len(first) > 1 and first.isdisjoint(second)


def test_the_service_plans_for_its_cameras_shape_before_the_first_traveller(stand_in, embedded, tmp_path):
    Gate = pytest.importorskip("edgefr.service.gate").Gate
    frame = np.pad(sample_frame(), ((0, 0), (0, 480), (0, 0)))

    class WideCamera:
        def read(self):
            return frame

        def close(self):
            pass

    gate = Gate(edgefr.Verifier("cuda", pack="embedded", backend="tensorrt", log=tmp_path), WideCamera())
    stand_in.reset()
    gate.verifier.analyze(frame)
    gate.close()
    assert not stand_in.graphs


def test_many_kinds_of_work_leave_the_devices_memory_flat(stand_in, toy):
    pipeline, peaks = on_gpu(toy.pack, "tensorrt"), []
    crop = pipeline.analyze(toys.frame()).crop
    for counts in (range(30, 40), range(40, 64)):
        for count in counts:
            pipeline.embed([crop] * count)
        peaks.append(stand_in.peak_memory)
    assert peaks[1] < 1.25 * peaks[0]


def test_the_standard_pack_fits_a_small_jetson(stand_in, real):
    """Every pipeline at once, each with all that it may keep. docs/jetson.md gives this sum."""
    backend, mebibyte = open_backend("cuda", "tensorrt"), 2**20
    profiles, scratch, weights = list(pack_profiles(real.pack, Bands(1))), {}, 0
    for model, profile in profiles:
        with backend.device.current():
            scratch[model, profile] = backend._engines.load(model, profile).device_memory_size_v2
        weights += sum(array.nbytes for array in load_graph(model, half=True).weights.values())
    batch_inputs = 2 * _KEPT_PIXELS * 3 * 4  # the planned networks' and the filter banks', in float32 at worst
    small_batches = sum(size for (_, profile), size in scratch.items() if profile.most[0] <= 32)
    frame = small_batches + batch_inputs + 3840 * 2160 * 4
    background = sum(scratch.values()) + batch_inputs
    request = background + 3 * MAX_PIXELS
    total = weights + Cuda.frames_at_once * frame + Cuda.requests_at_once * request + background
    assert total < 2600 * mebibyte
