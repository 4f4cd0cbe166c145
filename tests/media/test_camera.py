"""Real streams on loopback, read through OpenCV and FFmpeg."""

import subprocess
import sys
import threading
import time

import cv2
import numpy as np
import pytest

import edgefr
import toys
from edgefr.core.addresses import scrubbed, source_name
from streams import SECRET, Stream, eventually

schemes = pytest.mark.parametrize("scheme", ["rtsp", "http"])
FACES, NOBODY = toys.frames(60), toys.frames(20, centres=[])


def numbered(number):
    bits = (number >> np.arange(16)) & 1
    return np.kron(bits.astype(np.uint8)[None, :, None] * 255, np.ones((32, 8, 3), np.uint8))


def number_of(frame):
    return int((frame[16, 4::8, 0] > 127) @ (1 << np.arange(16)))


@schemes
def test_a_slow_consumer_gets_the_newest_frame(scheme):
    with Stream(scheme, numbered, 0.01) as stream, edgefr.Camera(stream.address) as camera:
        for _ in range(3):
            later = number_of(camera.read()) + 40
            eventually(lambda later=later: number_of(camera.peek().data) >= later)
            assert number_of(camera.read()) >= later


@schemes
def test_a_slowed_stream_gives_each_frame_once(scheme):
    with Stream(scheme, numbered) as stream, edgefr.Camera(stream.address) as camera:
        stream.interval = 0.25
        numbers = [number_of(frame) for frame, _ in zip(camera, range(4), strict=False)]
    assert numbers == sorted(set(numbers))


@schemes
@pytest.mark.parametrize("fault", ["killed", "stalled", "frozen"])
def test_a_fault_ends_the_transaction_in_error_and_the_camera_reconnects(toy, scheme, fault, capfd):
    def spoil(step):
        if fault == "frozen":
            stream.picture = lambda number: NOBODY[0]
        elif stream.connections:
            stream.kill() if fault == "killed" else stream.flowing.clear()

    with Stream(scheme, lambda n: NOBODY[n % 20]) as stream, edgefr.Camera(stream.address, timeout=1) as camera:
        decision = toy.verify(toys.frame(), camera, on_step=spoil)
        assert (decision.outcome, decision.reasons) == ("error", ("camera_fault",))
        assert ("frozen" in decision.error) == (fault == "frozen")
        eventually(lambda: camera.peek() is None)
        stream.picture = lambda number: FACES[number % 60]
        stream.start() if fault == "killed" else stream.flowing.set()
        eventually(lambda: camera.peek() is not None)
        again = toy.verify(toys.frame(), camera)
    assert (again.outcome, again.frames_seen) == ("accept", again.frames_used)  # none from before the fault
    assert SECRET not in str([decision, capfd.readouterr()])


def test_a_drop_is_reported_even_if_the_camera_is_back_in_time():
    with Stream("http", numbered) as stream, edgefr.Camera(stream.address, timeout=60) as camera:
        before = number_of(camera.read())
        stream.kill()
        eventually(lambda: camera.peek() is None)
        stream.start()
        eventually(lambda: camera.peek() is not None)
        with pytest.raises(edgefr.CameraError, match="interrupted"):
            camera.read()
        assert number_of(camera.read()) > before


@schemes
def test_a_refused_password_reaches_no_output(scheme):
    with Stream(scheme, numbered) as stream:
        code = "import edgefr, os; edgefr.Camera(os.environ['A'])"
        environment = {"A": stream.address.replace("gate:", "other:"), "OPENCV_LOG_LEVEL": "DEBUG"}
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert f"cannot open camera {scheme}://127.0.0.1" in done.stderr and SECRET not in done.stderr + done.stdout


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("rtsp://me:s3c@ret@cam/a", "rtsp://cam"),
        ("rtsp://me:s3c ret@cam:554", "rtsp://cam:554"),
        ("rtsp://me:12/s3c@cam", "an address"),
        ("rtsp://cam/user=me&password=s3c@ret&channel=1", "an address"),
        ("rtsps://[::1]:7441/s3cret", "rtsps://[::1]:7441"),
        ("http://cam/a?token=s3c", "http://cam"),
        ("me:s3cret@cam/a", "an address"),
        ('rtspsrc location="rtsp://cam/a" user-pw="s3c ret" ! appsink', "pipeline rtspsrc rtsp://cam"),
        (0, "0"),
    ],
)
def test_only_a_scheme_and_a_host_are_named(source, name):
    assert source_name(source) == name


@pytest.mark.parametrize("text", ["cannot read C:\\photos\\me@2x.jpg: no", "from https://host/a/b.onnx (HTTP 404)"])
def test_other_text_is_left_alone(text):
    assert scrubbed(text) == text


@pytest.mark.parametrize("line", ["verify {} 0", "verify a b {}", "compare {} {}", "pad x{}"])
def test_an_address_in_the_wrong_place_keeps_its_secret(cli, toy_pack, line):
    status, _, err = cli(*line.replace("{}", f"rtsp://me:{SECRET}@127.0.0.1:1/a").split(), "--pack", toy_pack)
    assert status == 2 and SECRET not in err


class Sensor:
    """Stands in for a USB device, whose read has no time limit of ours. It gives a frame for each release."""

    def __init__(self):
        self.frames, self.count, self.released = threading.Semaphore(0), 0, False

    def isOpened(self):
        return True

    def read(self):
        if not self.frames.acquire(timeout=2):
            return False, None
        self.count += 1
        return True, numbered(self.count)

    def release(self):
        self.released = True


def test_a_stalled_device_gives_no_old_frame(monkeypatch):
    sensor = Sensor()
    monkeypatch.setattr(cv2, "VideoCapture", lambda source: sensor)
    with edgefr.Camera("/dev/video0", timeout=0.3) as camera:
        sensor.frames.release(5)
        eventually(lambda: sensor.count == 5)
        time.sleep(0.6)
        with pytest.raises(edgefr.CameraError, match="no frame"):
            camera.read()
    assert sensor.released


@pytest.mark.skipif(sys.platform != "linux", reason="the device names are Linux's")
def test_a_link_to_a_device_is_a_camera_and_is_followed_again_on_reconnecting(monkeypatch, tmp_path):
    opened = []

    def capture(index):
        opened.append((index, sensor := Sensor()))
        sensor.frames.release(1)
        sensor.isOpened = lambda: not sensor.released
        return sensor

    monkeypatch.setattr(cv2, "VideoCapture", capture)
    (link := tmp_path / "usb-Gate_Camera-video-index0").symlink_to("/dev/video907")
    (replugged := tmp_path / "replugged").symlink_to("/dev/video909")
    with edgefr.Camera(link) as camera:
        assert number_of(camera.read()) == 1
        replugged.replace(link)
        eventually(lambda: len(opened) > 1)
    assert [index for index, _ in opened[:2]] == [907, 909]


@pytest.mark.parametrize("folder", ["by-id", "by-path"])
def test_an_unplugged_camera_is_a_camera_fault(toy, folder):
    decision = toy.verify(toys.frame(), f"/dev/v4l/{folder}/no-such-camera")
    assert decision.reasons == ("camera_fault",) and "cannot open" in decision.error
