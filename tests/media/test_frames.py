"""A frame in any layout gives what its BGR twin gives, on the host and on a GPU."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgefr
import toys
from edgefr.media.frames import FORMATS
from edgefr.ops.host import Host
from edgefr.ops.letterbox import Reducer

_TO_BGR = {"rgb": "RGB2BGR", "bgrx": "BGRA2BGR", "rgbx": "RGBA2BGR", "nv12": "YUV2BGR_NV12", "i420": "YUV2BGR_I420"}


def stored(picture, format):
    """A BGR picture as a camera of that format would give it."""
    if format in ("bgr", "rgb", "bgrx", "rgbx"):
        return np.dstack([picture[..., :: 1 if format[0] == "b" else -1], picture[..., : len(format) - 3]])
    planar, (height, width) = cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420), picture.shape[:2]
    pairs = planar[height:].reshape(2, height // 2, width // 2).transpose(1, 2, 0).reshape(height // 2, width)
    if format == "yuyv":
        return np.dstack([planar[:height], pairs.repeat(2, axis=0)])
    return planar if format == "i420" else np.vstack([planar[:height], pairs])


def twins(upright, format, rotate=0, mirror=False, padding=0):
    """A `Frame` that shows `upright`, and OpenCV's conversion of the very same bytes."""
    data = stored(np.ascontiguousarray(np.rot90(upright[:, ::-1] if mirror else upright, rotate // 90)), format)
    code = _TO_BGR.get(format, "YUV2BGR_YUYV")
    twin = np.rot90(data if format == "bgr" else cv2.cvtColor(data, getattr(cv2, f"COLOR_{code}")), -rotate // 90)
    pitched = np.concatenate([data, data[:, :padding]], axis=1)[:, : data.shape[1]]
    return edgefr.Frame(pitched, format, rotate, mirror), np.ascontiguousarray(twin[:, ::-1] if mirror else twin)


@settings(max_examples=150)
@given(
    st.sampled_from(FORMATS),
    st.sampled_from([0, 90, 180, 270]),
    st.booleans(),
    st.integers(0, 7),
    st.tuples(st.integers(8, 20), st.integers(8, 20)),
)
def test_every_pixel_is_opencvs(format, rotate, mirror, padding, halves):
    picture = np.random.default_rng(0).integers(0, 256, (2 * halves[0], 2 * halves[1], 3), np.uint8)
    frame, twin = twins(picture, format, rotate, mirror, padding)
    assert np.array_equal(Reducer(Host()).reduce(frame, 40), twin)
    assert np.shares_memory(frame.memory, frame.data) or (format == "i420" and padding)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("size", "rotate", "mirror"), [((640, 480), 0, False), ((1920, 1440), 90, True)])
def test_a_face_scores_as_its_twin(shipped, clip, format, size, rotate, mirror):
    frame, twin = twins(cv2.resize(clip[3], size), format, rotate, mirror, padding=32)
    ours, theirs = shipped.analyze(frame), shipped.analyze(twin)
    assert ours.face.box == pytest.approx(theirs.face.box, abs=0.005 * theirs.face.box[2])
    assert ours.embedding @ theirs.embedding > 0.999
    assert ours.attack_score == pytest.approx(theirs.attack_score, abs=0.01)
    assert ours.quality.problems == theirs.quality.problems


def test_a_frame_goes_wherever_a_picture_goes(toy, toy_pack):
    clip = [twins(picture, "nv12", 270)[0] for picture in toys.frames(5)]
    assert toy.verify(clip[0], clip).accepted and toy.compare(clip[0], toys.frame()).match
    assert toy.pad(clip[0]).attack is False and toy.explain(clip[0], toys.frame(seed=1)).score > 0.99
    described = edgefr.Settings(camera={"format": "nv12", "rotate": 270})
    bare = edgefr.Verifier("cpu", pack=toy_pack, settings=described).verify(toys.frame(), [item.data for item in clip])
    assert bare.accepted


@pytest.mark.parametrize("format", ["nv12", "yuyv"])
def test_a_bare_yuv_buffer_is_refused_as_a_camera_frame(toy, format):
    buffer = stored(toys.frame(), format)
    for call in (toy.analyze, toy.transaction(toys.frame()).push, lambda item: toy.verify(toys.frame(), [item])):
        with pytest.raises(edgefr.InputError, match=r"edgefr\.Frame"):
            call(buffer)


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "cause"),
    [
        ((48, 64, 3), np.float32, {}, "uint8"),
        ((48, 64, 3), np.uint8, {"format": "nv12"}, "NV12.*3/2"),
        ((49, 64), np.uint8, {"format": "i420"}, "even"),
        ((48, 63, 2), np.uint8, {"format": "yuyv"}, "even"),
        ((48, 64, 3), np.uint8, {"format": "rgbx"}, "4"),
        ((0, 64, 3), np.uint8, {}, "too small"),
        ((48, 64, 3), np.uint8, {"format": "hsv"}, "formats"),
        ((48, 64, 3), np.uint8, {"rotate": 45}, "rotate"),
    ],
)
def test_a_frame_that_is_not_as_described_is_refused(shape, dtype, options, cause):
    with pytest.raises(edgefr.InputError, match=cause):
        edgefr.Frame(np.zeros(shape, dtype), **options)


def on_gpu(frame):
    import cupy

    wide = cupy.asarray(np.concatenate([frame.data, frame.data[:, :32]], axis=1))
    return edgefr.Frame(wide[:, : frame.data.shape[1]], frame.format, frame.rotate, frame.mirror)


@pytest.mark.gpu
@pytest.mark.parametrize("format", FORMATS)
def test_a_gpu_scores_it_as_the_cpu_does_from_either_memory(toy, format):
    from edgefr.backends.choose import open_backend
    from edgefr.engine.pipeline import Pipeline

    frame, pipeline = twins(toys.frame(), format, 90, True, 16)[0], Pipeline(toy.pack, open_backend("cuda"))
    for given_frame in (frame, on_gpu(frame)):
        assert np.abs(pipeline.analyze(given_frame).crop - toy.analyze(frame).crop.astype(int)).max() <= 1
    with pytest.raises(edgefr.InputError, match="GPU memory"):
        toy.analyze(on_gpu(frame))


@pytest.mark.gpu
def test_a_frame_in_gpu_memory_never_visits_the_host(stand_in, clip):
    verifier = edgefr.Verifier("cuda", pack="embedded")
    frames = [on_gpu(twins(picture, "nv12")[0]) for picture in clip[:5]]
    transaction = verifier.transaction(clip[9])
    stand_in.reset()
    assert [transaction.push(frame, 0) for frame in frames][-1].decision.accepted
    assert max(copy.size for copy in (*stand_in.uploads, *stand_in.downloads)) < frames[0].data.size / 2
