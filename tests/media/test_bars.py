import cv2
import numpy as np
import pytest

import videos
from edgefr.media.bars import picture_window
from edgefr.media.frames import Frame
from edgefr.media.images import load_image
from edgefr.media.sources import read_frames
from edgefr.tools.demo import HOLDER, simulated_camera

PICTURE = next(simulated_camera(HOLDER))


def window_of(picture):
    return picture_window(Frame(picture))


def barred(picture, left, top, right, bottom, level=0):
    return cv2.copyMakeBorder(picture, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(level,) * 3)


def is_kept_whole(frame):
    return window_of(frame) == (0, 0, frame.shape[1], frame.shape[0])


@pytest.mark.parametrize(("across", "down"), [(0, 80), (107, 0), (61, 45), (0, 330), (9, 0)])
@pytest.mark.parametrize("level", [0, 16])
def test_bars_are_found(tmp_path, across, down, level):
    frame, box = barred(PICTURE, across, down, across, down, level), (across, down, across + 640, down + 480)
    assert window_of(frame) == box
    jpeg = cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], cv2.IMREAD_COLOR)
    h264 = next(read_frames(videos.write(tmp_path / "v.mkv", [frame], encoder={"crf": "28"})))[0].data
    assert window_of(jpeg) == pytest.approx(box, abs=1) and window_of(h264) == pytest.approx(box, abs=1)


def test_black_clothes_may_hide_one_edge():
    picture = PICTURE.copy()
    picture[400:, 60:580] = 0
    assert window_of(barred(picture, 0, 80, 0, 80)) == (0, 80, 640, 560)


@pytest.mark.parametrize("sides", [(40, 0, 120, 0), (0, 90, 0, 0), (0, 60, 0, 75), (30, 20, 90, 70)])
def test_an_off_centre_bezel_is_kept(sides):
    assert is_kept_whole(barred(PICTURE, *sides))


def test_a_bezel_that_does_not_span_the_frame_is_kept():
    frame = barred(PICTURE, 80, 0, 80, 0)
    frame[300:380, :60] = 150  # the hand that holds it
    assert is_kept_whole(frame)


@pytest.mark.parametrize("seed", range(20))
def test_a_person_in_the_dark_is_never_trimmed(seed):
    random, light = np.random.default_rng(seed), np.zeros((480, 640), np.float32)
    cv2.ellipse(light, (320, 240), random.integers(60, 220, 2).tolist(), 0, 0, 360, 1, -1)
    light = cv2.GaussianBlur(light, (0, 0), random.choice([0.5, 3, 30]))
    assert is_kept_whole((PICTURE * light[..., None] * random.uniform(0.2, 1)).astype(np.uint8))


@pytest.mark.parametrize("side", [16, 480])
def test_blank_frames_are_kept(side):
    assert all(is_kept_whole(np.full((side, side, 3), level, np.uint8)) for level in (0, 16, 255))


def test_real_frames_are_never_trimmed(data):
    paths = sorted((data / "nuaa").rglob("*.jpg"))[::5]
    assert paths and all(is_kept_whole(frame) and is_kept_whole(frame // 8) for frame in map(load_image, paths))
