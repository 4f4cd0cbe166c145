"""`gallery`, `identify`, `key` and `eval identify`, and saved references under a key."""

from pathlib import Path

import numpy as np
import pytest

import edgefr
import toys
from edgefr.engine.scores import unit
from edgefr.media.images import encode_image
from edgefr.tools.evaluate.calibration import fmr_bounds, score_histograms
from edgefr.tools.evaluate.identification import identification_rates

FIXTURES = Path(__file__).parents[1] / "fixtures"


def save(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_image(picture, "JPEG"))
    return path


@pytest.fixture
def run(cli, toy_pack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: cli(*words, "--pack", toy_pack, "--device", "cpu", "--json")


def test_a_folder_is_enrolled_searched_and_emptied(run, tmp_path):
    for name, person in (("seat 14C.JPG", 1), ("Zoë/2.jpg", 3), ("Zoë/10.jpg", 3), ("z again.jpg", 3)):
        save(tmp_path / "people" / name, toys.frame(person))
    save(tmp_path / "people" / "wall.jpg", toys.frame(centres=()))
    for name in ("scan.pdf", "Thumbs.db", ".DS_Store"):
        (tmp_path / "people" / name).write_text("no photo")
    status, data, err = run("gallery", "add", "flight", "people", "--expires", "12h")
    refused = sorted(Path(item["path"]).name for item in data["refused"])
    assert (status, refused) == (1, ["10.jpg", "scan.pdf", "wall.jpg"]) and all(name in err for name in refused)
    assert [[twin["subject"] for twin in item["duplicates"]] for item in data["added"]] == [[], [], ["z again"]]
    assert all(entry["expires"] and not entry["has_image"] for entry in run("gallery", "list", "flight")[1]["entries"])

    clip = toys.write_video(tmp_path / "clip.avi", toys.frames(6))
    status, found, _ = run("identify", "flight", clip, "--log", "log")
    assert (status, found["subject"]) == (0, "seat 14C")
    assert found.keys() == run("verify", "people/seat 14C.JPG", clip)[1].keys()
    assert run("audit", "export", "log", "-o", "log.csv")[0] == 0 and "flight,3,seat 14C" in Path("log.csv").read_text()
    assert run("gallery", "remove", "flight", "seat 14C", "nobody")[0] == 2
    assert run("gallery", "remove", "flight", "seat 14C")[1]["size"] == 2
    status, found, _ = run("identify", "flight", clip)
    assert (status, found["subject"]) == (1, None)
    assert "no gallery in" in run("identify", "fligth", clip)[2] and not Path("fligth").exists()


def test_a_list_gives_subjects_as_they_are_written(run, tmp_path):
    save(tmp_path / "in" / "a.jpg", toys.frame(1))
    save(tmp_path / "in" / "b.jpg", toys.frame(3))
    rows = [
        "\ufeffPhoto;Name;Expires",
        "in\\a.jpg;007;2200-01-01T00:00Z",
        "lost.jpg;Lost;",
        "in/b.jpg;;",
        "in/b.jpg;Ada B;",
    ]
    Path("list.csv").write_text("\r\n".join(rows), "utf-8")
    status, data, _ = run("gallery", "add", "flight", "list.csv", "--keep-image")
    assert (status, [item["subject"] for item in data["refused"]]) == (1, ["Lost", ""])
    entries = [(entry.subject, entry.expires and entry.expires.year) for entry in edgefr.Gallery("flight").entries()]
    assert entries == [("007", 2200), ("Ada B", None)]
    again = ("gallery", "add", "flight", "in/a.jpg", "--subject", "007")
    assert (run(*again)[0], run(*again, "--replace")[0]) == (2, 0)


@pytest.mark.parametrize("source", ["--key-file", "EDGEFR_KEY_FILE", "CREDENTIALS_DIRECTORY"])
def test_a_key_from_any_source_encrypts_references_and_galleries(run, tmp_path, source, monkeypatch):
    photo = save(tmp_path / "photo.jpg", toys.frame())
    assert [run("key", name)[0] for name in ("edgefr-key", "edgefr-key", "other")] == [0, 2, 0]
    option = (source, "edgefr-key") if source == "--key-file" else ()
    with monkeypatch.context() as patch:
        patch.setenv(source, "edgefr-key" if source == "EDGEFR_KEY_FILE" else str(tmp_path))
        assert run("enroll", photo, "-o", "ada.ref", *option)[0] == 0
        assert run("gallery", "add", "flight", "ada.ref", *option)[0] == 0
    for command in (("compare", "ada.ref", photo), ("gallery", "list", "flight")):
        assert "no key was given" in run(*command)[2] and "wrong key" in run(*command, "--key-file", "other")[2]
        assert run(*command, "--key-file", "edgefr-key")[0] == 0


def test_references_of_format_1_open_with_a_key_and_every_change_is_noticed():
    key = edgefr.Key(b"the key of the fixtures, which guards nothing\n")
    plain, locked = (edgefr.Reference.load(FIXTURES / f"reference-1{end}.ref", key) for end in ("", "-encrypted"))
    assert plain.to_bytes() == locked.to_bytes()
    data = (FIXTURES / "reference-1-encrypted.ref").read_bytes()
    assert plain.embedding.tobytes()[:8] not in data
    for at in range(19, len(data), 7):
        for altered in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(edgefr.DecryptionError, match="altered"):
                edgefr.Reference.from_bytes(altered, key=key)
    with pytest.raises(edgefr.InputError, match="needs 32"):
        edgefr.Key(b"password" + b" " * 40)


def people(count, width=16):
    """Two embeddings of each. So few dimensions make strangers match often."""
    random = np.random.default_rng(0)
    centres = unit(random.normal(size=(count, width))).repeat(2, axis=0)
    return unit(centres + random.normal(0, 0.03, centres.shape)), np.arange(count).repeat(2)


def test_held_out_thresholds_keep_the_limit_that_the_one_to_one_threshold_breaks(toy):
    rows = identification_rates(*people(600), toy.pack, 0.01, [1, 30, 150])
    for row in rows[:2]:
        assert row["held_out"]["fpir"] <= 0.01 and row["held_out"]["fnir"] < 0.05
    assert 0.6 <= rows[0]["held_out"]["threshold"] < rows[1]["held_out"]["threshold"]
    # Of random directions in 16 dimensions, 0.54% have a cosine of 0.6 or more with a given one.
    assert [row["one_to_one"]["fpir"] for row in rows] == pytest.approx([1 - 0.9946**n for n in (1, 30, 150)], rel=0.15)
    assert rows[2]["held_out"] is None


def test_bounds_end_where_the_subjects_do():
    embeddings, labels = people(89)
    bounds = fmr_bounds(score_histograms(embeddings, labels)[1], 89)
    impostors = (embeddings @ embeddings.T)[labels[:, None] < labels]
    assert 0.00095 < bounds[-1][0] <= 0.001 and all((impostors >= score).mean() < fmr for fmr, score in bounds)


def test_eval_identify_reports_and_plots(run, photos):
    status, data, _ = run("eval", "identify", photos, "--plot", "rates.png")
    assert (status, data["subjects"], [row["size"] for row in data["sizes"]]) == (0, 24, [1, 3])
    rates = data["sizes"][1]["one_to_one"]
    assert rates["fnir"] == 0 and 0.1 < rates["intervals"]["fnir"][1] < 0.2 and Path("rates.png").stat().st_size > 9999
    assert "from 1 to 6" in run("eval", "identify", photos, "--sizes", "7")[2]
