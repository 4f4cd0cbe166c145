"""The pixel operations against OpenCV and NumPy, on the host and on a GPU."""

import cv2
import numpy as np
import pytest

from edgefr import _native
from edgefr.core.errors import DeviceError
from edgefr.core.settings import Settings
from edgefr.engine.views import frame_view
from edgefr.media.frames import Frame, Window
from edgefr.media.images import load_image
from edgefr.models.manifest import Crop, Input
from edgefr.ops.choose_face import ChooseFace
from edgefr.ops.crop import crop
from edgefr.ops.cuda import Cuda, kernel_source
from edgefr.ops.device import struct
from edgefr.ops.host import Host
from edgefr.ops.letterbox import letterbox
from edgefr.ops.scene import SCENE, View, read_face, set_picture, set_view
from edgefr.ops.white_balance import white_balance
from edgefr.tools.demo import HOLDER
from edgefr.tools.doctor.references import TEMPLATE, grey_levels, similarity_transform

PICTURE = load_image(HOLDER)


@pytest.fixture(params=[Host, pytest.param(Cuda, marks=pytest.mark.gpu)])
def device(request):
    device = request.param()
    with device.current():
        yield device


def filled(device, value):
    buffer = device.buffer(value.shape, value.dtype, mirrored=True)
    buffer.host[...] = value
    device.upload(buffer)
    return buffer


def fetched(device, buffer):
    device.download(buffer)
    device.synchronize()
    return buffer.host


def scene_of(device, picture, scale=1, origin=(0, 0), taps=99, anchor=(0, 0), window=None, **view):
    scene = device.buffer((), SCENE, mirrored=True)
    set_picture(device, scene, Frame(picture), window)
    set_view(scene, View((0, 0), origin, scale, anchor, 0.6, taps, **view))
    device.upload(scene)
    return scene


def face_in(device, buffer):
    fetched(device, buffer)
    return read_face(buffer)


def cropped(device, picture, rule, box=(0, 0, 1, 1), landmarks=TEMPLATE, window=None):
    spec = Input("x", "rgb", (10.0, 20.0, 30.0), (50.0, 60.0, 70.0), rule)
    face = filled(device, struct("face", box=box, landmarks=np.ravel(landmarks), score=1, rival=0, count=1, place=0))
    scene, pixels = scene_of(device, picture, window=window), device.buffer((rule.size, rule.size, 3), np.uint8, True)
    out = device.buffer((1, 3, rule.size, rule.size), np.float32, True)
    white_balance(device, scene)()
    crop(device, scene, face, spec, pixels, out)()
    assert np.abs(grey_levels(fetched(device, out), spec)[0] - fetched(device, pixels)).max() < 1e-3
    return pixels.host.astype(int)


@pytest.mark.parametrize("size", [(640, 480), (500, 375), (960, 540), (360, 640)])
def test_letterbox_is_an_area_mean_padded_with_black(device, size):
    picture, view = (
        cv2.resize(PICTURE, size),
        frame_view(Frame(cv2.resize(PICTURE, size)), Window(0, 0, *size), Settings()),
    )
    scene, out = scene_of(device, picture, view.scale), device.buffer((1, 3, *view.size[::-1]), np.float32, True)
    letterbox(device, scene, Input("x", "bgr", (0, 0, 0), (1, 1, 1)), out)()
    small = cv2.resize(np.float32(picture), [round(side / view.scale) for side in size], interpolation=cv2.INTER_AREA)
    wanted = np.zeros((*view.size[::-1], 3))
    wanted[: len(small), : small.shape[1]] = small
    assert np.abs(fetched(device, out)[0].transpose(1, 2, 0) - wanted).max() < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_alignment_is_the_least_squares_warp(device, seed):
    random = np.random.default_rng(seed)
    pose = cv2.getRotationMatrix2D((0, 0), random.uniform(-40, 40), random.uniform(0.5, 0.9))
    landmarks = TEMPLATE @ pose[:, :2].T + 180 + random.normal(0, 1, (5, 2))
    wanted = cv2.warpAffine(PICTURE, similarity_transform(landmarks, TEMPLATE), (112, 112))
    difference = np.abs(cropped(device, PICTURE, Crop("aligned", 112), landmarks=landmarks + 0.5) - wanted)
    assert difference.mean() < 0.2 and difference.max() <= 4  # OpenCV 4 places samples to 1/32 pixel


def test_shrinking_does_not_alias(device):
    stripes = np.zeros((2000, 2000, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.abs(cropped(device, stripes, Crop("aligned", 112), landmarks=TEMPLATE * 16.3 + 40) - 127.5).max() < 10


@pytest.mark.parametrize(
    ("rule", "box", "region"),
    [
        ("context", (200, 200, 50, 60), np.s_[140:320, 150:300]),
        ("context", (0, 452, 50, 60), np.s_[332:512, 0:150]),
        ("context", (150, 100, 200, 256), np.s_[0:512, 50:450]),
        ("square", (200, 200, 50, 60), np.s_[155:305, 150:300]),
    ],
)
def test_box_crops_are_scaled_and_shifted_inside(device, rule, box, region):
    wanted = cv2.resize(PICTURE[region], (80, 80))
    assert np.abs(cropped(device, PICTURE, Crop(rule, 80, 3.0, antialias=False), box) - wanted).max() <= 1


def chosen(device, entries, **view):
    """`entries` maps a cell of a 64×64 input to its score and its box's log size."""
    scene, face = scene_of(device, PICTURE, **view), device.buffer((), _native.layouts["face"], True)
    operation, cells = ChooseFace(device, scene, face, 64, 64, 0.7), np.zeros((1, 84, 16), np.float32)
    for cell, (score, size) in entries.items():
        cells[0, cell] = [score, score, 0.5, 0.25, size, size, *range(10)]
    operation.cells.array[...] = device.xp.asarray(cells)
    operation.enqueue()
    return face_in(device, face)


def test_decoding(device):
    face = chosen(device, {64 + 4 * 2 + 1: (0.9, np.log(2))}, scale=3, origin=(100, 200))  # stride 16, row 2, column 1
    assert face.box == pytest.approx((100 + 3 * (24 - 16), 200 + 3 * (36 - 16), 96, 96))
    assert face.landmarks[1] == pytest.approx((100 + 3 * (48 + 0.5), 200 + 3 * (80 + 0.5)))
    assert (face.score, face.count, face.rival) == (pytest.approx(0.9), 1, 0)


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_turned_view_is_the_turned_picture_and_its_faces_come_back(device, quarters):
    out = device.buffer((1, 3, 64, 64), np.float32, True)
    scene = scene_of(device, PICTURE, turn=90 * quarters)
    letterbox(device, scene, Input("x", "bgr", (0, 0, 0), (1, 1, 1)), out)()
    assert np.array_equal(fetched(device, out)[0].transpose(1, 2, 0), np.rot90(PICTURE[:64, :64], -quarters))
    plain, turned = (chosen(device, {9: (0.9, np.log(2))}, turn=90 * turns) for turns in (0, quarters))
    (x, y), (across, down) = (np.array(face.landmarks[1], int) for face in (plain, turned))
    assert np.array_equal(out.host[0, :, y, x], PICTURE[down, across])
    assert turned.box[2:] == pytest.approx(plain.box[2:]) and turned.centre != plain.centre


def test_overlapping_cells_are_one_face_and_weak_ones_are_none(device):
    face = chosen(device, {9: (0.9, np.log(4)), 10: (0.9, np.log(4)), 63: (0.69, 0)})
    assert (face.count, face.centre) == (1, pytest.approx((16, 10)))
    assert chosen(device, {63: (0.69, 0)}) is None


def test_the_large_face_nearest_the_anchor_is_chosen(device):
    cells = {0: (0.99, np.log(0.5)), 4: (0.8, np.log(0.8)), 63: (0.9, 0)}
    face = chosen(device, cells)
    assert (face.count, face.box[2], face.rival) == (3, pytest.approx(6.4), pytest.approx(1.25))


def test_a_face_outside_the_zone_is_chosen_only_if_it_is_alone(device):
    cells, zone = {0: (0.99, np.log(2)), 63: (0.9, 0)}, (40, 0, 64, 64)
    face = chosen(device, cells, zone=zone)
    assert (face.box[2], face.place, face.count, face.rival) == (pytest.approx(8), "in_zone", 2, 0)
    assert chosen(device, {0: (0.99, 0)}, zone=zone).place == "outside_zone"
    assert chosen(device, {63: (0.9, 0)}, zone=zone, narrowest=9).place == "too_far"


def test_a_crowd_of_cells_gives_the_hosts_faces(device):
    random = np.random.default_rng(0)
    cells = {cell: (random.uniform(0.5, 1), random.uniform(0, 1)) for cell in range(84)}
    ours, theirs = chosen(device, cells), chosen(Host(), cells)
    assert ours.count == theirs.count > 5 and ours.box == pytest.approx(theirs.box, abs=1e-3)


def test_a_balanced_crop_has_the_gains_that_make_the_window_grey(device):
    picture, window = np.pad(PICTURE[:48, :64] // 2 + 9, ((0, 0), (16, 16), (0, 0))), Window(16, 0, 80, 48)
    plain, balanced = (
        cropped(device, picture, Crop("square", 16, 9.0, white_balance=flag), (20, 9, 9, 9), window=window)
        for flag in (False, True)
    )
    means = (picture[:, 16:80] ** 6.0).mean(axis=(0, 1)) ** (1 / 6)
    assert plain.min() > 0 and np.abs(balanced - plain * means.mean() / means).max() < 1.2


@pytest.mark.parametrize("entry", [(np.nan, 0), (np.inf, 0), (0.9, np.nan), (0.9, 1e9)])
def test_a_detector_that_is_not_finite_is_a_fault(device, entry):
    with pytest.raises(DeviceError):
        chosen(device, {3: (0.9, 0), 70: entry})


@pytest.mark.parametrize("architecture", [75, 87, 90, 120])
@pytest.mark.parametrize(("file", "size"), [("device.cu", 0), ("mask_bands.cu", 112), ("mask_bands.cu", 80)])
def test_nvrtc_compiles_what_cupy_will(architecture, file, size):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    code, options = kernel_source(file)
    options = [text.encode() for text in (*options, f"-arch=sm_{architecture}", f"-DEDGEFR_SIZE={size}")]
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), file.encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
