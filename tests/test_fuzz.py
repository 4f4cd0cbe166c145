"""The readers that we wrote, on spoilt files. Only our own errors may come out.

The cases are seeded. EDGEFR_FUZZ_CASES sets how many each reader gets.
"""

import copy
import hashlib
import json
import os
import pickle
import random
import shutil
from pathlib import Path

import msgspec
import pytest

import edgefr
import toys
import videos
from edgefr.core.reference import MAGIC
from edgefr.media.images import encode_image, load_image
from edgefr.media.sources import read_frames
from edgefr.models.pack import load_pack
from edgefr.tools.evaluate.pad_lists import read_presentations
from edgefr.tools.evaluate.pair_lists import read_pairs, read_photos
from passports import iso_19794, iso_39794

CASES = int(os.environ.get("EDGEFR_FUZZ_CASES", 1500))
PIECES = [
    *(bytes([value]) for value in b'\0\x80\x84\xff",;\t\r\n /\\~-0'),
    b"9" * 5000,
    b"x" * 300,
    "²٣\u2028".encode(),
]
VALUES = [None, True, 0, -1, 2**63, 1e308, float("nan"), "", "~nobody/x", "x" * 5000, "\0", [], [[]], {}, [0, 0, 0], 17]


def spoilt(data, seed):
    generator, data = random.Random(seed), bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 5])):
        # Headers come first, and are where the parsing is.
        start = generator.randrange(min(len(data), generator.choice([120, 10**9])) + 1)
        end = start + generator.choice([0, 1, 1, 4, 10**9])
        data[start:end] = generator.choice(
            [b"", generator.randbytes(1), generator.choice(PIECES), data[start:][:40] * 2]
        )
    return bytes(data)


def mistyped(tree, seed, values=VALUES):
    """With one value, anywhere in it, replaced."""
    generator, node = random.Random(seed), (tree := copy.deepcopy(tree))
    while True:
        key = generator.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and generator.random() < 0.8):
            node[key] = generator.choice(values)
            return tree
        node = node[key]


def fuzz(read, make, cases=CASES):
    refused = 0
    for seed in range(cases):
        try:
            read(make(seed))
        except edgefr.EdgefrError:
            refused += 1
        except BaseException as error:
            raise AssertionError(f"case {seed}") from error
    assert refused > cases / 10


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("wrap", [iso_19794, iso_39794])
def test_data_group_2(wrap):
    data = wrap(encode_image(toys.frame()[:16, :16], "JPEG"))
    fuzz(load_image, lambda seed: spoilt(data, seed))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts", "h264"])
def test_videos(tmp_path, suffix):
    path = videos.write(tmp_path / f"v.{suffix}", [frame[:32, :32] for frame in toys.frames(4)])
    data = path.read_bytes()

    def read(content):
        path.write_bytes(content)
        list(read_frames(path))

    fuzz(read, lambda seed: spoilt(data, seed), CASES // 5)


def test_references(toy):
    body = toy.enroll(toys.frame(), keep_image=False).to_bytes()[len(MAGIC) : -32]
    stored, probe = msgspec.msgpack.decode(body), toy.enroll(toys.frame(2))

    def make(seed):
        data = MAGIC + (
            spoilt(body, seed) if seed % 2 else msgspec.msgpack.encode(mistyped(stored, seed, [*VALUES, b""]))
        )
        return data + hashlib.sha256(data).digest()  # or none would get past the checksum

    fuzz(lambda data: (toy.compare(data, probe), toy.explain(data, probe)), make)


def test_a_reference_cannot_run_code(toy, tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for body in (pickle.dumps(Payload()), msgspec.msgpack.encode(msgspec.msgpack.Ext(1, pickle.dumps(Payload())))):
        for data in (body, MAGIC + body + hashlib.sha256(MAGIC + body).digest()):
            with pytest.raises(edgefr.InputError):
                toy.enroll(data)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["pack.json", "detector/manifest.json", "embedder/manifest.json", "pad/manifest.json"])
def test_manifests_and_packs(toy_pack, tmp_path, name):
    pack = shutil.copytree(toy_pack, tmp_path / "pack")
    data, picture = (pack / name).read_bytes(), toys.frame()

    def read(text):
        (pack / name).write_bytes(text)
        load_pack(pack)
        edgefr.Verifier("cpu", pack=pack, threads=1).analyze(picture)

    fuzz(
        read,
        lambda seed: spoilt(data, seed) if seed % 2 else json.dumps(mistyped(json.loads(data), seed)).encode(),
        CASES // 5,
    )


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (lambda path: read_pairs(path, None), "1\t1\np\t1\t2\np\t1\tp\t2\n"),
        (lambda path: read_pairs(path, None), 'first,second,same,fold\np/p_0001.jpg,"p/p_0002.jpg",1,1\n'),
        (read_photos, "image_path;subject\np/p_0001.jpg;7\np/p_0002.jpg;8\n"),
        (read_presentations, "image_path,label,subject\np/p_0001.jpg,attack,1\np/p_0002.jpg,bonafide,2\n"),
    ],
    ids=["lfw", "pairs", "photos", "pad"],
)
def test_lists(tmp_path, read, text):
    (tmp_path / "p").mkdir()
    for name in ("p_0001.jpg", "p_0002.jpg"):
        (tmp_path / "p" / name).touch()

    def saved(data):
        (tmp_path / "list").write_bytes(data)
        return tmp_path / "list"

    assert read(saved(text.encode()))
    fuzz(read, lambda seed: saved(spoilt(text.encode(), seed)))
