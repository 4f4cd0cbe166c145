import cv2
import numpy as np
import pytest

import toys
import videos
from edgefr.media.frames import Frame
from edgefr.media.images import encode_image, load_image
from edgefr.media.monitor import StreamMonitor
from edgefr.media.sources import read_frames
from edgefr.tools.demo import HOLDER, empty_room, simulated_camera, waved_photo

PICTURE = next(waved_photo(HOLDER))  # with detail all over
COUNT = 55  # at 25 a second


@pytest.fixture(
    params=[None, "JPEG", {"crf": "23"}, {"crf": "34", "g": "25"}, {"b": "400000", "g": "25", "tune": "zerolatency"}],
    ids=["clean", "jpeg", "h264", "heavy", "constant-rate"],
)
def compressed(request, tmp_path):
    def compress(frames):
        if isinstance(request.param, dict):
            return [
                frame.data for frame, _ in read_frames(videos.write(tmp_path / "v.mkv", frames, encoder=request.param))
            ]
        return [load_image(encode_image(frame, "JPEG")) for frame in frames] if request.param else frames

    return compress


def clocked(frames, baseline=30):
    return [
        cv2.putText(frame.copy(), f"Gate 4  12:00:{index / 25:06.3f}", (150, baseline), 0, 1, (255, 255, 255), 2)
        for index, frame in enumerate(frames)
    ]


def watch(frames):
    """The monitor after the frames, and the longest that it called them frozen."""
    monitor, longest = StreamMonitor(), 0
    for index, frame in enumerate(frames):
        monitor.is_new(Frame(frame), index / 25)
        longest = max(longest, monitor.frozen_seconds)
    return monitor, longest


@pytest.mark.parametrize("baseline", [30, 260])
def test_a_frozen_picture_under_a_clock_is_no_evidence(compressed, baseline):
    monitor, _ = watch(compressed(clocked([PICTURE] * COUNT, baseline)))
    assert monitor.new_frames <= 2 and monitor.frozen_seconds > 1.9 and monitor.identical_seconds < 0.5


def test_a_person_who_sways_by_one_pixel_is_live(compressed):
    shifts = [np.float32([[1, 0, np.sin(index / 10)], [0, 1, np.sin(index / 13) / 2]]) for index in range(COUNT)]
    frames = [cv2.warpAffine(PICTURE, shift, (640, 480), borderMode=cv2.BORDER_REPLICATE) for shift in shifts]
    monitor, longest = watch(compressed(clocked(frames)))
    assert monitor.new_frames >= 15 and longest < 1


def test_real_people_are_live(compressed, data):
    for clip in ("grid_brbk7n.mpg", "grid_lbbc2a.mpg", "0006_live.avi"):
        monitor, longest = watch(compressed([frame.data for frame, _ in read_frames(data / "clips" / clip)]))
        assert monitor.new_frames >= 15 and longest < 1


@pytest.mark.parametrize("size", [(16, 16), (640, 480), (720, 1280)])
def test_a_sensors_noise_alone_makes_every_frame_new(size):
    random, picture = np.random.default_rng(0), cv2.resize(PICTURE, size)
    frames = [(picture + random.normal(0, 0.6, (*size[::-1], 1))).clip(0, 255).astype(np.uint8) for _ in range(12)]
    assert watch(frames)[0].new_frames == 12


def test_repeats_and_loops():
    frames = toys.frames(10)
    doubled, longest = watch([frame for frame in frames for _ in range(2)])
    assert (doubled.new_frames, longest) == (10, pytest.approx(0.04))
    looped, _ = watch(frames * 6)
    assert (looped.new_frames, looped.frozen_seconds, looped.identical_seconds) == pytest.approx((10, 2, 2))


def test_only_so_many_pictures_are_remembered():
    monitor, (first, second) = StreamMonitor(memory=1), toys.frames(2)
    assert [monitor.is_new(Frame(frame), 0) for frame in (first, first, second, first)] == [True, False, True, True]


@pytest.mark.parametrize("brightest", [0, 120])
def test_a_covered_lens_is_not_frozen(compressed, brightest):
    glow = np.broadcast_to(np.linspace(0, brightest, 640).astype(np.uint8)[:, None], (480, 640, 3))
    monitor, longest = watch(compressed(clocked([glow] * 10)) * 3)
    assert longest == monitor.identical_seconds == 0 and not monitor.repeating


@pytest.mark.parametrize("before", [{"centres": []}, {"person": 2}, {"attack": True}, {"centres": [(160, 240)]}])
def test_a_face_that_appears_on_an_unchanged_background_is_no_overlay(before):
    assert watch([toys.frame(seed=1, **before), *toys.frames(4)])[0].new_frames == 5


def test_a_change_of_scene_ends_a_freeze_at_once():
    for scene in (np.zeros_like(PICTURE), toys.frame(), PICTURE // 2):
        monitor, _ = watch(clocked([PICTURE] * 10))
        assert monitor.repeating and monitor.is_new(Frame(scene), 1) and monitor.frozen_seconds == 0


def test_someone_who_steps_into_a_quiet_scene_is_new_though_the_light_changes_a_little_too():
    empty, person = next(empty_room()), next(simulated_camera(HOLDER))
    arrived = np.where(np.abs(person.astype(int) - empty).max(axis=2, keepdims=True) > 12, person, empty + 3)
    monitor, _ = watch(clocked([empty] * 10))
    assert monitor.is_new(Frame(clocked([arrived])[0]), 1)
