"""Past a stated limit the refusal is quick and small. Each case runs under a cap on memory and on processor time."""

import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

import toys
import videos
from edgefr.core.errors import InputError
from edgefr.decide import transaction
from edgefr.media import images, sources
from edgefr.tools.evaluate import tables

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

# The caps are on top of what the libraries take as they load, which depends on the machine.
_CAPPED = """
import re, resource, sys, cv2, edgefr.verifier, edgefr.tools.evaluate.pairs
from edgefr.cli.main import main
loaded = int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (loaded + 500 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(resource.getrusage(0).ru_utime) + 10,) * 2)
sys.exit(main())
"""


def sparse(path):
    with path.open("wb") as file:
        file.truncate(20 * 2**30)


def png_of(side):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return lambda path: path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(10**6))))


def endless_video(path):
    data = bytearray(toys.write_video(path, toys.frames(2)).read_bytes())
    struct.pack_into("<I", data, data.index(b"strh") + 40, 10**8)  # the stream's length in frames
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("line", "name", "make", "cause"),
    [
        ("compare {} {}", "a.png", png_of(11_000), "120,000,000 pixels"),
        ("compare {} {}", "a.jpg", sparse, "256 MiB"),
        ("compare {} {}", "a.jpg", lambda path: path.symlink_to("/dev/zero"), "256 MiB"),
        ("pad {}", "a.avi", endless_video, "1,000,000 frames"),
        (
            "eval pairs {}",
            "a.csv",
            lambda path: path.write_text("a,b,same\n" + "x,y,1\n" * (tables.MAX_ROWS + 99)),
            "rows",
        ),
        ("eval pad {}", "a.csv", sparse, "256 MiB"),
        ("models --embedder {}", "a.json", sparse, "1 MiB"),
    ],
    ids=["pixels", "bytes", "endless", "frames", "rows", "list", "manifest"],
)
def test_past_a_limit(toy_pack, tmp_path, line, name, make, cause):
    make(tmp_path / name)
    words = [*line.replace("{}", name).split(), "--pack", toy_pack, "--threads", "1"]
    done = subprocess.run([sys.executable, "-c", _CAPPED, *words], cwd=tmp_path, capture_output=True, text=True)
    (tmp_path / name).unlink()
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "limit" in done.stderr and cause in done.stderr


def test_a_folder_of_too_many_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FRAMES", 2)
    for number in range(3):
        (tmp_path / f"{number}.png").write_bytes(images.encode_image(toys.frame()[:16]))
    with pytest.raises(InputError, match="limit of 2 frames"):
        next(sources.read_frames(tmp_path))


def test_a_recording_whose_clock_stands_still_ends_too(toy, monkeypatch):
    monkeypatch.setattr(transaction, "MAX_FRAMES", 4)
    open_one = toy.transaction(toys.frame())
    steps = [open_one.push(item, 0) for item in toys.frames(5, centres=[])]
    assert [step.decision and step.decision.outcome for step in steps] == [None] * 4 + ["retry"]


_SHORT_OF_MEMORY = """
import re, resource, sys, edgefr.media.video, pillow_heif, PIL.Image
from edgefr import InputError
from edgefr.media.sources import read_frames
PIL.Image.init()
loaded = int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (loaded + int(sys.argv[2]) * 2**20,) * 2)
try:
    print(next(read_frames(sys.argv[1]))[0].data.shape)
except InputError as error:
    print(error)
"""


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "jp2", "avif", "heic", "mp4", "h264"])
def test_a_good_file_is_not_called_damaged_when_memory_runs_out(tmp_path, suffix):
    path, picture = tmp_path / f"large.{suffix}", Image.new("RGB", (2400, 2400), "tan")
    if suffix in ("mp4", "h264"):
        videos.write(path, [np.asarray(picture)] * 2)
    elif suffix == "heic":
        pillow_heif.from_pillow(picture).save(path, enc_params={"preset": "ultrafast"})
    else:
        options = {"jpg": {"progressive": True}, "avif": {"speed": 10}, "tif": {"compression": "tiff_lzw"}}
        picture.save(path, **options.get(suffix, {}))
    answers = [
        subprocess.run([sys.executable, "-c", _SHORT_OF_MEMORY, path, spare], capture_output=True, text=True).stdout
        for spare in ("10", "30", "60", "4000")
    ]
    refusal, shape = f"there is not enough memory to decode {path}\n", "(2400, 2400, 3)\n"
    assert (answers[0], answers[-1]) == (refusal, shape) and set(answers) == {refusal, shape}
