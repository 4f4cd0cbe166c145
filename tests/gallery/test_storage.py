"""A gallery keeps what it was given, erases what it is told to, and searches exactly."""

import gc
import random
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgefr
import toys
from edgefr import Gallery, GalleryError, InputError, Key
from edgefr.engine.scores import similarity, unit
from edgefr.gallery import storage
from edgefr.gallery.entries import parse_expiry
from edgefr.gallery.index import Index
from faults import full_disk

FIXTURES = Path(__file__).parents[1] / "fixtures"
KEY = Key(b"the key of the fixtures, which guards nothing")
either = pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])


def face(seed, picture=False):
    numbers = np.random.default_rng(seed)
    embedding = unit(numbers.normal(size=128))
    return edgefr.Reference(
        "a" * 64, 16, embedding, numbers.integers(0, 256, (16, 16, 3), np.uint8) if picture else None
    )


def on_disk(gallery):
    return b"".join(path.read_bytes() for path in gallery.folder.iterdir())


def alter(gallery, script):
    with closing(sqlite3.connect(gallery.folder / storage.FILE)) as db:
        db.executescript(script)


@settings(max_examples=40)
@given(
    st.sampled_from([1, 5, 256, 257, 3000]),
    st.sampled_from([3, 64, 128, 515]),
    st.sampled_from([1e-3, 0.1, 10]),
    st.data(),
)
def test_the_search_is_exact_even_among_near_ties(size, width, spread, data):
    numbers = np.random.default_rng(data.draw(st.integers(0, 99)))
    centre = unit(numbers.normal(size=width))
    rows, query = unit(centre + spread * numbers.normal(size=(size, width)) / width**0.5), 0.9 * centre
    index, kept = Index(width), numbers.permutation(size)[size // 20 :]
    for part in np.array_split(np.arange(size), min(size, 3)):
        index.add(part.tolist(), rows[part])
    for number in np.setdiff1d(np.arange(size), kept):
        index.remove(number)
    found, count = index.search(query, count := data.draw(st.sampled_from([1, 5, 300]))), min(count, len(kept))
    assert [score for _, score in found] == sorted(similarity(rows[kept], query), reverse=True)[:count]
    assert all(similarity(rows[number], query) == score and number in kept for number, score in found)


@either
def test_entries_outlast_the_process_that_added_them(tmp_path, key):
    (tmp_path / "key").write_bytes(b"the key of the fixtures, which guards nothing\r\n")
    gallery = Gallery(tmp_path / "vol é #1?", key)
    code = (
        "import os, sys, numpy, edgefr; gallery = edgefr.Gallery(*sys.argv[1:]);"
        "gallery.add('seat 1', edgefr.Reference('a' * 64, 16, numpy.eye(128)[0], None)); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, gallery.folder, *([tmp_path / "key"] if key else [])], check=True)
    assert list(gallery) == list(Gallery(gallery.folder, key)) == ["seat 1"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (gallery.folder, *gallery.folder.iterdir())] == [0o700, 0o600]


def test_removal_leaves_no_trace_after_any_churn_and_the_file_stops_growing(tmp_path):
    gallery, choices, faces, sizes = Gallery(tmp_path), random.Random(0), {}, []
    for turn in range(6):
        new = {f"<{turn}.{seat}>" + "x" * (seat % 3 * 30): face(100 * turn + seat, seat % 2) for seat in range(48)}
        gallery.add_many(new.items(), keep_image=True)
        faces |= new
        for subject in choices.sample(list(gallery), len(gallery) - 10):
            gallery.remove(subject)
        data = on_disk(gallery)
        sizes.append(len(data))
        for subject, reference in faces.items():
            traces = [subject.encode(), *(reference.embedding[at : at + 3].tobytes() for at in (0, 60, 125))]
            traces += [] if reference.crop is None else [reference.crop[8].tobytes()]
            assert any(trace in data for trace in traces) == (subject in gallery)
    assert sizes[-1] < 1.5 * sizes[0]


def test_an_expired_entry_is_erased_by_any_use(tmp_path, monkeypatch):
    gallery, noon = Gallery(tmp_path), datetime(2200, 1, 1, 12, tzinfo=timezone.utc)
    gallery.add("visitor", face(1), expires=noon)
    gallery.add("staff", face(2))
    assert [(entry.subject, entry.expires) for entry in gallery.entries()] == [("visitor", noon), ("staff", None)]
    monkeypatch.setattr("time.time", noon.timestamp)
    assert [candidate.subject for candidate in gallery.search(face(1).embedding).candidates] == ["staff"]
    assert b"visitor" not in on_disk(gallery)
    for expires in (noon, timedelta(0), timedelta.max, 3600, "12h"):
        with pytest.raises(InputError, match="expected an expiry"):
            gallery.add("late", face(3), expires=expires)
    assert (parse_expiry("90m"), parse_expiry("2200-01-01T12:00Z")) == (timedelta(hours=1.5), noon)


def test_a_picture_is_kept_only_when_asked(toy, tmp_path):
    gallery, reference = Gallery(tmp_path), toy.enroll(toys.frame())
    gallery.add("plain", reference)
    assert gallery.reference("plain").crop is None and reference.crop[20].tobytes() not in on_disk(gallery)
    gallery.add("pictured", reference, keep_image=True)
    assert (gallery.reference("pictured").crop == reference.crop).all()


def test_subjects_are_text_and_bad_entries_change_nothing(tmp_path):
    gallery, names = Gallery(tmp_path / "gallery"), ["../../x", "'; DROP TABLE records; --", "李 Zoë", "🙂" * 200]
    gallery.add_many((name, face(seed)) for seed, name in enumerate(names))
    for subject in ("", " ", "a\nb", "a\0", "x" * 201, 14, "\ud800", "李 Zoe\u0308 "):
        with pytest.raises(InputError, match=r"one line of text|enrolled already"):
            gallery.add(subject, face(9))
    for embedding in (np.full(128, np.nan), 2 * face(1).embedding, np.eye(64)[0]):
        with pytest.raises(InputError, match=r"unit length|another embedder"):
            gallery.add(names[0], edgefr.Reference("a" * 64, 16, embedding, None), replace=True)
    with pytest.raises(InputError, match="not enrolled"):
        gallery.remove("nobody")
    with pytest.raises(InputError, match="unit embedding"):
        gallery.search(np.full(128, np.nan))
    assert sorted(gallery) == sorted(Gallery(gallery.folder)) == sorted(names)
    assert [path.name for path in tmp_path.rglob("*")] == ["gallery", storage.FILE]


def test_a_full_gallery_refuses(tmp_path, monkeypatch):
    monkeypatch.setattr("edgefr.gallery.gallery.MAX_ENTRIES", 2)
    (gallery := Gallery(tmp_path)).add_many([("a", face(1)), ("b", face(2))])
    gallery.add("b", face(3), replace=True)
    with pytest.raises(InputError, match="limit of 2"):
        gallery.add("c", face(4))


def test_a_write_that_fails_leaves_memory_as_the_file_is(tmp_path, monkeypatch):
    (gallery := Gallery(tmp_path)).add("kept", face(1))

    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(storage.Storage, "set_header", full)
    with pytest.raises(GalleryError, match="disk is full"):
        gallery.add("kept", face(2), replace=True)
    assert gallery.search(face(1).embedding).candidates[0].score == pytest.approx(1)


@pytest.mark.parametrize("kept", [10_000, 2], ids=["changes known", "changes forgotten"])
def test_enrolment_goes_on_while_lanes_search(tmp_path, kept, monkeypatch):
    monkeypatch.setattr(storage, "_CHANGES_KEPT", kept)
    (lanes := Gallery(tmp_path, KEY)).add("first", face(0))

    def enrol(desk, start):
        for seed in range(start, start + 12):
            desk.add(f"seat {seed}", face(seed))
            if seed % 3 == 0:
                desk.remove(f"seat {seed}")

    desks = [threading.Thread(target=enrol, args=pair) for pair in ((lanes, 1), (Gallery(tmp_path, KEY), 13))]
    for desk in desks:
        desk.start()
    while any(desk.is_alive() for desk in desks):
        assert lanes.search(face(0).embedding).candidates[0].subject == "first"
        desks[0].join(0.002), desks[1].join(0.002)
    assert set(lanes) == set(Gallery(tmp_path, KEY)) == {"first", *(f"seat {n}" for n in range(25) if n % 3)}
    assert lanes.search(face(23).embedding).candidates[0].subject == "seat 23"


@either
@pytest.mark.parametrize(
    "script",
    [
        "UPDATE records SET data = substr(data, 2) WHERE slot = 1",
        "UPDATE records SET data = 7 WHERE slot = 1",
        "UPDATE records SET data = (SELECT data FROM records WHERE slot = 1)",
        "UPDATE details SET data = (SELECT data FROM details WHERE slot = 1)",
        "DELETE FROM records WHERE slot = 1",
        "DELETE FROM gallery",
        "DELETE FROM free; UPDATE records SET data = (SELECT data FROM earlier.records WHERE slot = 3) WHERE slot = 3",
    ],
)
def test_an_altered_gallery_is_refused(tmp_path, key, script):
    (gallery := Gallery(tmp_path / "gallery", key)).add_many((f"seat {seed}", face(seed)) for seed in range(3))
    shutil.copy(gallery.folder / storage.FILE, tmp_path / "earlier")
    gallery.remove("seat 2")
    alter(gallery, f"ATTACH '{tmp_path / 'earlier'}' AS earlier; {script}")
    with pytest.raises(GalleryError, match=r"altered|cannot read"):
        Gallery(gallery.folder, key).check()


@either
def test_a_damaged_file_gives_an_error_or_the_same_entries(tmp_path, key):
    (gallery := Gallery(tmp_path, key)).add_many((f"seat {seed}", face(seed)) for seed in range(12))
    gallery.close()
    clean, choices, refused = on_disk(gallery), random.Random(0), 0
    places = choices.sample([at for at, byte in enumerate(clean) if byte], 60) + choices.sample(range(100), 20)
    damaged = [clean[:at] + bytes([clean[at] ^ 1 << at % 8]) + clean[at + 1 :] for at in places]
    for data in (b"", b"text", clean[: len(clean) // 2], *damaged):
        (tmp_path / storage.FILE).write_bytes(data)
        try:
            with Gallery(tmp_path, key) as opened:
                found = [opened.reference(subject).embedding for subject in opened]
                scores = [opened.search(face(seed).embedding).candidates[0].score for seed in range(12)]
        except (GalleryError, edgefr.DecryptionError):
            refused += 1
        else:
            assert np.array_equal(found, [face(seed).embedding for seed in range(12)]) and min(scores) > 0.99999
    assert refused > 40


def test_a_key_hides_everything_and_no_other_opens_the_gallery(tmp_path):
    (gallery := Gallery(tmp_path / "locked", KEY)).add("Ada Lovelace", reference := face(1, True), keep_image=True)
    secrets = (b"Lovelace", reference.embedding[:3].tobytes(), reference.crop[3].tobytes(), b"a" * 64)
    assert not any(secret in on_disk(gallery) for secret in secrets)
    Gallery(tmp_path / "plain")
    for name, key, cause in (
        ("locked", None, "no key"),
        ("locked", Key(b"x" * 32), "wrong key"),
        ("plain", KEY, "not enc"),
    ):
        with pytest.raises(edgefr.DecryptionError, match=cause):
            Gallery(tmp_path / name, key)


@either
def test_format_1_still_opens_and_a_later_one_is_refused(tmp_path, key):
    folder = shutil.copytree(FIXTURES / f"gallery-1{'-encrypted' * bool(key)}", tmp_path / "copy")
    gallery = Gallery(folder, key)
    entries = [(entry.subject, entry.expires and entry.expires.year, entry.has_image) for entry in gallery.entries()]
    assert entries == [("seat 14C", None, False), ("Zoë", 8000, True)]
    assert gallery.reference("Zoë").crop.shape == (16, 16, 3)
    assert gallery.search(np.eye(128)[1]).candidates[0].to_dict() == {"subject": "Zoë", "score": 1}
    gallery.add("new", face(1))
    alter(gallery, "PRAGMA user_version = 2")
    with pytest.raises(GalleryError, match="reads format 1, and the file has 2"):
        Gallery(folder, key)


def test_on_a_full_disk_an_expired_entry_is_hidden_and_the_others_are_found(tmp_path, monkeypatch, caplog):
    gallery = Gallery(tmp_path)
    gallery.add("visitor", face(1), expires=timedelta(hours=1))
    gallery.add("staff", face(2))
    monkeypatch.setattr("time.time", lambda: 1e10)
    with full_disk():
        for opened in (gallery, Gallery(tmp_path)):
            assert [candidate.subject for candidate in opened.search(face(1).embedding).candidates] == ["staff"]
            assert (list(opened), len(opened), "visitor" in opened) == (["staff"], 1, False)
        with pytest.raises(edgefr.GalleryError, match="cannot write"):
            gallery.expire()
    assert caplog.text.count("erasing expired entries failed") == 2 and b"visitor" in on_disk(gallery)
    gallery.add("visitor", face(3))
    assert list(opened) == list(Gallery(tmp_path)) == ["staff", "visitor"]


def test_many_expired_entries_are_erased_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("edgefr.gallery.gallery._BATCH", 3)
    gallery, other = Gallery(tmp_path), Gallery(tmp_path)
    gallery.add_many(((f"visitor {number}", face(number)) for number in range(8)), expires=timedelta(hours=1))
    gallery.add("staff", face(9))
    monkeypatch.setattr("time.time", lambda: 1e10)
    assert other.search(face(1).embedding, erase_expired=False).size == 1 and b"visitor" in on_disk(gallery)
    gallery.expire()
    assert b"visitor" not in on_disk(gallery) and list(other) == ["staff"]


@pytest.mark.parametrize("fate", ["alive", "dropped", "closed"])
def test_what_is_stored_does_not_depend_on_the_verifiers_fate(toy, toy_pack, tmp_path, fate):
    verifier = edgefr.Verifier("cpu", pack=toy_pack)
    reference, gallery = verifier.enroll(toys.frame()), Gallery(tmp_path)
    if fate == "closed":
        verifier.close()
    elif fate == "dropped":
        del verifier
        gc.collect()
    gallery.add("holder", reference)
    assert gallery.reference("holder").to_bytes() == toy.enroll(toys.frame(), keep_image=False).to_bytes()


def test_a_reference_that_its_lane_allows_is_added(toy_pack, tmp_path):
    settings = edgefr.Settings(quality={"min_contrast": 200}, lanes={"lenient": {"quality": {"min_contrast": 7}}})
    verifier = edgefr.Verifier("cpu", pack=toy_pack, settings=settings)
    with pytest.raises(edgefr.PoorPictureError):
        verifier.enroll(toys.frame())
    assert Gallery(tmp_path).add("holder", verifier.enroll(toys.frame(), lane="lenient")).subject == "holder"
