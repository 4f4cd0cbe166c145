import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

import edgefr
import toys
import videos
from edgefr.media import sources
from edgefr.media.sources import read_frames, read_video
from edgefr.tools.demo import HOLDER, simulated_camera

MOVING = [cv2.resize(frame, (160, 120), interpolation=cv2.INTER_AREA) for frame in simulated_camera(HOLDER)]
FINE = {"crf": "8", "b": "4000000"}
containers = pytest.mark.parametrize(
    ("name", "muxer"),
    [
        *((f"v.{suffix}", {}) for suffix in ("mp4", "mkv", "webm", "avi", "flv", "ts", "mpg", "wmv", "h264", "mjpeg")),
        ("v.ogv", {}),
        ("faststart.mov", {"movflags": "faststart"}),
        ("fragments.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("browser.webm", {"live": "1"}),  # with no duration and no index
    ],
)


def distance(frame, expected):
    return np.abs(frame - expected.astype(int)).mean()


@containers
def test_a_whole_video_gives_every_frame_and_its_time(tmp_path, name, muxer):
    frames, times = zip(*read_video(videos.write(tmp_path / name, MOVING, muxer=muxer, encoder=FINE)), strict=True)
    slack = 0.125 if name == "v.avi" else 0.002  # AVI does not store the times of reordered frames
    assert times == pytest.approx(np.arange(30) / 25, abs=slack)
    assert max(map(distance, frames, MOVING)) < 10


def test_a_title_that_is_not_utf_8_does_not_matter(tmp_path):
    path = videos.write(tmp_path / "v.mkv", MOVING, prepare=lambda stream: stream.metadata.update(title="Zurich"))
    assert b"Zurich" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Zurich", "Zürich".encode("latin-1")))
    assert len(list(read_video(path))) == len(MOVING)


@containers
@pytest.mark.parametrize("kept", [0.35, 0.6, 0.85])
def test_a_truncated_video_gives_no_frame(tmp_path, name, muxer, kept):
    path = videos.write(tmp_path / name, MOVING, muxer=muxer, encoder=FINE)
    data = path.read_bytes()
    path.write_bytes(data[: int(kept * len(data))])
    with pytest.raises(edgefr.InputError, match=f"{name}.*truncated"):
        next(read_frames(path))


@pytest.mark.parametrize(
    ("name", "muxer"), [("v.avi", {}), ("v.mkv", {}), ("v.flv", {}), ("v.mp4", {"movflags": "faststart"})]
)
@pytest.mark.parametrize("zeros", [False, True], ids=["cut", "reserved"])
def test_a_cut_between_two_frames_and_a_tail_of_zeros(tmp_path, name, muxer, zeros):
    path = videos.write(tmp_path / name, MOVING, muxer=muxer)
    with av.open(str(path)) as container:
        cut = list(container.demux())[15].pos - 8 * (name == "v.avi")  # the chunk's header
    data = path.read_bytes()
    path.write_bytes(data[:cut].ljust(len(data) * zeros, b"\0"))
    with pytest.raises(edgefr.InputError, match="truncated"):
        next(read_frames(path))


def test_no_verdict_comes_before_the_damage(toy, tmp_path):
    path = toys.write_video(tmp_path / "v.avi", toys.frames(20))
    data = path.read_bytes()
    path.write_bytes(data[: data.rindex(b"idx1")])  # without its index, but with every frame
    assert toy.verify(toys.frame(), path).accepted
    path.write_bytes(data[: len(data) * 9 // 10])
    with pytest.raises(edgefr.InputError, match="truncated"):
        toy.verify(toys.frame(), path)
    assert av.logging.get_level() is None


@pytest.mark.parametrize("name", ["v.mp4", "v.h264"])
@pytest.mark.parametrize(("size", "aspect"), [((80, 120), Fraction(2)), ((160, 80), Fraction(2, 3))])
def test_pixels_are_made_square(tmp_path, name, size, aspect):
    def tag(stream):
        stream.codec_context.sample_aspect_ratio = aspect

    path = videos.write(tmp_path / name, [cv2.resize(MOVING[0], size)], encoder=FINE, prepare=tag)
    assert distance(next(read_frames(path))[0].data, MOVING[0]) < 7


@pytest.mark.parametrize(
    ("matrix", "store"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((-1, 0, 0, -1), lambda picture: np.rot90(picture, 2)),
        ((0, 1, -1, 0), np.rot90),  # a phone held upright
        ((0, -1, 1, 0), lambda picture: np.rot90(picture, -1)),
        ((0, 1, 1, 0), lambda picture: picture.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda picture: np.rot90(picture, 2).swapaxes(0, 1)),
    ],
)
def test_flip_and_rotation_tags_are_followed(tmp_path, matrix, store):
    path = videos.write(tmp_path / "v.mp4", [store(picture) for picture in MOVING[:3]], encoder=FINE)
    data, (a, b, c, d) = bytearray(path.read_bytes()), (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(data)
    assert max(map(distance, (frame.data for frame, _ in read_frames(path)), MOVING)) < 5


def test_a_video_without_timestamps_reaches_its_deadline(toy, tmp_path):
    path = videos.write(tmp_path / "v.h264", toys.frames(12, centres=[]) + toys.frames(20)[12:], rate=2, encoder=FINE)
    assert toy.verify(toys.frame(), path, deadline=4).outcome == "retry"
    assert toy.verify(toys.frame(), path, deadline=20).outcome == "accept"


def test_uneven_times_are_kept_and_a_clock_that_starts_again_runs_on(tmp_path):
    path = videos.write(tmp_path / "v.mkv", MOVING[:4], times=[50, 51, 60, 100])
    assert [time for _, time in read_frames(path)] == pytest.approx([0, 0.04, 0.4, 2])
    path = videos.write(tmp_path / "joined.mpg", MOVING)
    path.write_bytes(path.read_bytes() * 2)
    assert [time for _, time in read_frames(path)] == pytest.approx(np.arange(60) / 25, abs=0.05)


def test_the_limit_holds_for_a_video_that_states_no_length(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FRAMES", 29)
    with pytest.raises(edgefr.InputError, match="limit of 29 frames"):
        next(read_frames(videos.write(tmp_path / "v.h264", MOVING)))
