import copy
import hashlib
import pickle
from pathlib import Path

import msgspec
import numpy as np
import pytest

import edgefr
import toys
from edgefr.core.bands import Bands
from edgefr.core.reference import MAGIC
from toys import frame


def test_a_saved_reference_is_private_and_gives_the_same_results(toy, tmp_path):
    reference, path = toy.enroll(frame(), prepare=True), tmp_path / "holder.ref"
    before = toy.explain(reference, frame(2), band=2.5, norm="l1")
    path.touch(0o644)
    reference.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    loaded = edgefr.Reference.load(path)
    assert list(loaded.masked) == [Bands()] and toy.explain(loaded, frame(2)) == toy.explain(reference, frame(2))
    assert toy.explain(loaded, frame(2), band=2.5, norm="l1") == before
    assert toy.compare(path, frame(2)) == toy.compare(frame(), frame(2))


def test_a_prepared_reference_is_not_embedded_again_and_stays_as_it_was(faulty):
    (verifier, backend), images = faulty, []
    plain = verifier.enroll(frame())
    prepared = plain.prepared()
    before = plain.to_bytes(), prepared.to_bytes()
    with backend.failing(lambda model, output: model.manifest.role == "embedder" and images.append(len(output))):
        for reference in (plain, prepared):
            verifier.explain(reference, frame(2))
    assert images == [22, 11] and (plain.to_bytes(), prepared.to_bytes()) == before
    assert verifier.enroll(frame(), prepare=True).to_bytes() == prepared.to_bytes()


def test_a_pickled_reference_leaves_its_verifier_behind(toy):
    reference = toy.enroll(frame())
    loaded = pickle.loads(pickle.dumps(reference))
    assert loaded.prepared() is loaded and toy.enroll(loaded).prepared().masked
    assert copy.copy(reference).prepared().masked and copy.deepcopy(reference).prepared().masked


def test_without_its_image_it_explains_only_the_default_bands(toy, tmp_path):
    reference = edgefr.Reference.from_bytes(toy.enroll(frame(), keep_image=False).to_bytes())
    assert reference.crop is None
    explanation = toy.explain(reference, frame(2))
    assert explanation.total == pytest.approx(toy.explain(frame(), frame(2)).total, abs=1e-5)
    explanation.plot(tmp_path / "why.png")
    with pytest.raises(edgefr.InputError, match="without its image"):
        toy.explain(reference, frame(2), band=4)


def test_another_embedders_reference_is_refused(toy, toy_pack, tmp_path):
    toys.write_model(tmp_path, "embedder", toys.embedder(seed=1))
    other = edgefr.Verifier("cpu", pack=toy_pack, embedder=tmp_path)
    with pytest.raises(edgefr.InputError, match="another embedder"):
        other.compare(toy.enroll(frame()), frame())


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format": 2}, "format 1"), ({"embedding": np.full(64, 9, "<f4").tobytes()}, "unit"), ({"crop": b"1"}, "cannot")],
)
def test_bad_contents_are_refused(toy, change, cause):
    stored = msgspec.msgpack.decode(toy.enroll(frame()).to_bytes()[len(MAGIC) : -32])
    body = MAGIC + msgspec.msgpack.encode(stored | change)
    with pytest.raises(edgefr.InputError, match=cause):
        edgefr.Reference.from_bytes(body + hashlib.sha256(body).digest())


def test_a_truncated_file_is_refused(toy):
    with pytest.raises(edgefr.InputError, match="truncated"):
        toy.enroll(toy.enroll(frame()).to_bytes()[:-1])


def test_format_1_still_opens():
    reference = edgefr.Reference.load(Path(__file__).parents[1] / "fixtures" / "reference-1.ref")
    assert (reference.embedder, reference.embedding.tolist()) == ("ab" * 32, [0.5, -0.5, 0.5, 0.5])
    assert reference.crop[1, 2].tolist() == [54, 55, 56]
    assert reference.masked[Bands()].tolist() == np.eye(4)[:3].tolist()
