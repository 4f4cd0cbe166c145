"""Each instruction set's pixel operations against their plain definition in float64."""

import itertools

import numpy as np
import pytest

from edgefr.media.frames import FORMATS, ROTATIONS, Frame
from edgefr.models.manifest import Crop, Input
from edgefr.ops.crop import crop
from edgefr.ops.letterbox import letterbox
from edgefr.ops.scene import FACE, SCENE, View, set_picture, set_view
from edgefr.ops.white_balance import white_balance

SHAPES = {"nv12": (90, 76), "i420": (90, 76), "yuyv": (60, 76, 2)}
LEVELS = Input(None, "bgr", (0, 0, 0), (1, 1, 1))


def upright(frame):
    """(height, width, 3): BGR, or U, Y and V."""
    return frame.memory[frame.layout.offsets(*np.ogrid[: frame.height, : frame.width])].astype(float)


def to_bgr(values):
    u, y, v = values[..., 0] - 128, np.maximum(values[..., 1] - 16, 0) * 1.164, values[..., 2] - 128
    return np.stack([y + 2.018 * u, y - 0.391 * u - 0.813 * v, y + 1.596 * v], axis=-1).clip(0, 255)


def shares(centres, footprint, size):
    """(samples, size): how much of each sample comes from each pixel. A sample outside the picture is black."""
    edges = np.arange(size)
    covered = np.minimum(centres[:, None] + footprint / 2, edges + 1) - np.maximum(
        centres[:, None] - footprint / 2, edges
    )
    covered = covered.clip(0) * ((centres >= 0) & (centres < size))[:, None]
    return covered / np.maximum(covered.sum(axis=1, keepdims=True), 1e-9)


def averaged(frame, origin, scale, footprint, side):
    x, y = (start + (np.arange(side) + 0.5) * scale for start in origin)
    down, across = shares(y, max(footprint, 1), frame.height), shares(x, max(footprint, 1), frame.width)
    pixels, inside = upright(frame), np.outer(down.sum(axis=1), across.sum(axis=1))[..., None]
    converts_means = frame.layout.yuv and footprint > 2
    pixels = to_bgr(pixels) if frame.layout.yuv and not converts_means else pixels
    means = np.einsum("ai,ijc,bj->abc", down, pixels, across, optimize=True)
    return to_bgr(means) * inside if converts_means else means


def random_frame(random):
    format = random.choice(FORMATS).item()
    data = random.integers(0, 256, SHAPES.get(format, (60, 76, len(format))), np.uint8)
    return Frame(data, format, random.choice(ROTATIONS).item(), bool(random.integers(2)))


def test_every_pixel_under_a_sample_counts_by_its_share(hosts):
    random = np.random.default_rng(0)
    for case in range(80 if hosts.emulated else 600):
        host, frame, scale = (
            hosts(1 + case % 2),
            random_frame(random),
            random.choice([0.5, 1, 1.3, 2, 2.75, 4, 7.25]).item(),
        )
        origin, side = [(0, 0), (-3.125, 5.375), (11.125, -2.375)][case % 3], 3 + case % 41
        scene, face, pixels = host.buffer((), SCENE), host.buffer((), FACE), host.buffer((side, side, 3), np.uint8)
        planes, tensor = (host.buffer((1, 3, side, side), np.float32) for _ in range(2))
        set_picture(host, scene, frame)
        set_view(scene, View((side, side), origin, scale, (0, 0), 0, taps=8))
        box = min(side * scale, 50)
        face.host["box"], face.host["count"] = (6.25, 8.5, box, box), 1
        cropped = Input(None, "rgb", (1, 2, 3), (1, 1, 1), Crop("context", side, antialias=case % 5 > 0))
        launches = letterbox(host, scene, LEVELS, planes), crop(host, scene, face, cropped, pixels, tensor)
        host.capture(lambda launches=launches: [launch() for launch in launches])()

        allowed = 0.6 if frame.layout.yuv else 0.01  # conversion rounds
        wanted = averaged(frame, origin, scale, scale, side)
        assert np.abs(planes.host[0].transpose(1, 2, 0) - wanted).max() < allowed, case
        wanted = averaged(frame, (6.25, 8.5), box / side, box / side * cropped.crop.antialias, side)
        assert np.abs(pixels.host - wanted).max() < allowed + 0.51, case
        assert np.array_equal(tensor.host[0].transpose(1, 2, 0), pixels.host[..., ::-1] - np.array([1, 2, 3]))


@pytest.mark.parametrize("step", [2, 3, 4, 6])
def test_a_large_frame_gives_the_mean_of_four_pixels(hosts, step):
    random = np.random.default_rng(step)
    for _ in range(3 if hosts.emulated else 40):
        host, frame = hosts(), random_frame(random)
        scene, planes = host.buffer((), SCENE), host.buffer((1, 3, 20, 20), np.float32)
        set_picture(host, scene, frame)
        set_view(scene, View((20, 20), (0, 0), 2 * step, (0, 0), 0, taps=2))
        letterbox(host, scene, LEVELS, planes)()
        rows, columns = frame.height // (2 * step), frame.width // (2 * step)
        pixels = to_bgr(upright(frame)) if frame.layout.yuv else upright(frame)
        starts = itertools.product((step // 2, step // 2 + step), repeat=2)
        wanted = np.mean([pixels[y :: 2 * step, x :: 2 * step][:rows, :columns] for y, x in starts], axis=0)
        found = planes.host[0].transpose(1, 2, 0)
        assert np.abs(found[:rows, :columns] - wanted).max() < (0.6 if frame.layout.yuv else 1e-3)
        assert not found[rows + 1 :].any() and not found[:, columns + 1 :].any()


def test_a_crop_of_a_large_face_reads_every_pixel(hosts):
    host, frame = hosts(), Frame(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8))
    scene, face, pixels = host.buffer((), SCENE), host.buffer((), FACE), host.buffer((9, 9, 3), np.uint8)
    set_picture(host, scene, frame)
    face.host["box"], face.host["count"] = (6.25, 8.5, 183, 183), 1
    spec = Input(None, "bgr", (0, 0, 0), (1, 1, 1), Crop("context", 9, antialias=True))
    crop(host, scene, face, spec, pixels, host.buffer((1, 3, 9, 9), np.float32))()
    assert np.abs(pixels.host - averaged(frame, (6.25, 8.5), 183 / 9, 183 / 9, 9)).max() < 0.52


def test_a_turned_view_is_the_turned_pictures(hosts):
    data, found = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), []
    for frame, turn in ((Frame(data), 90), (Frame(data, rotate=90), 0)):
        host = hosts()
        scene, planes = host.buffer((), SCENE), host.buffer((1, 3, 20, 20), np.float32)
        set_picture(host, scene, frame)
        set_view(scene, View((20, 20), (2, 2), 3, (0, 0), 0, taps=6, turn=turn))
        letterbox(host, scene, LEVELS, planes)()
        found.append(planes.host)
    assert np.allclose(*found, atol=0.01)


def test_the_white_balance_is_by_each_channels_sixth_power_mean(hosts):
    host, picture = hosts(), np.random.default_rng(0).integers(0, (100, 180, 256), (48, 64, 3)).astype(np.uint8)
    set_picture(host, scene := host.buffer((), SCENE), Frame(picture))
    white_balance(host, scene)()
    light = np.mean(picture.astype(float) ** 6, axis=(0, 1)) ** (1 / 6)
    assert scene.host["gains"] == pytest.approx(light.mean() / light, rel=1e-4)
