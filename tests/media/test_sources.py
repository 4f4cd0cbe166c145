import struct

import cv2
import numpy as np
import pytest

import edgefr
import toys
from edgefr.media.sources import read_frames


def level(value):
    return np.full((48, 64, 3), value, np.uint8)


def test_a_folder_is_in_natural_order_without_strays(tmp_path):
    for number in range(1, 12):
        (tmp_path / f"{number}.PNG").write_bytes(cv2.imencode(".png", level(number))[1])
    for stray in ("Thumbs.db", ".DS_Store", "._1.PNG"):
        (tmp_path / stray).write_bytes(b"x")
    assert [frame.data[0, 0, 0] for frame, _ in read_frames(tmp_path)] == list(range(1, 12))


def test_a_video_with_an_odd_name_has_its_own_times(tmp_path, monkeypatch):
    toys.write_video(tmp_path / "v.avi", [level(9)] * 3, fps=4).rename(tmp_path / "é:%d 門.AVI")
    monkeypatch.chdir(tmp_path)
    assert [time for _, time in read_frames("é:%d 門.AVI")] == [0, 0.25, 0.5]


def test_a_phones_rotation_tag_is_followed(tmp_path):
    upright = np.zeros((64, 48, 3), np.uint8)
    upright[:32, :24] = 255
    writer = cv2.VideoWriter(str(tmp_path / "phone.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 30, (64, 48))
    writer.write(np.ascontiguousarray(np.rot90(upright)))
    writer.release()
    data = bytearray((tmp_path / "phone.mp4").read_bytes())
    struct.pack_into(
        ">5i", data, data.index(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0
    )  # the track's matrix: 90° clockwise
    (tmp_path / "phone.mp4").write_bytes(data)
    assert np.abs(next(read_frames(tmp_path / "phone.mp4"))[0].data - upright.astype(int)).mean() < 5


def test_unreadable_sources(tmp_path):
    (tmp_path / "empty.mp4").touch()
    for source, cause in ((tmp_path, "no images"), (tmp_path / "empty.mp4", "not a video"), ("absent", "not a file")):
        with pytest.raises(edgefr.InputError, match=cause):
            next(read_frames(source))
