"""Galleries over HTTP, and what the log keeps of a search."""

from datetime import timedelta
from urllib.parse import quote

import pytest

import edgefr
import toys
from edgefr.core.encryption import MAGIC
from edgefr.media.images import decode_image, encode_image
from serving import serving
from streams import eventually

KEY = edgefr.Key(b"k" * 32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("service") / "log"


@pytest.fixture(scope="module")
def service(toy_pack, folder):
    settings = edgefr.Settings(decision={"earliest_flag": 5, "fresh_seconds": 30, "stalled_seconds": 30})
    with serving(toy_pack, folder, key=KEY, evidence_days=1, settings=settings, threads=1) as client:
        yield client


def enrol(service, gallery, subject, person=1, **fields):
    files = {"reference": encode_image(toys.frame(person), "BMP")}
    return service("POST", f"/v1/galleries/{gallery}/entries", files=files, data={"subject": subject, **fields})


def search(service, gallery, **look):
    name = service.json("POST", "/v1/transactions", data={"gallery": gallery})["id"]
    any(service.push(name, frame)["decision"] for frame in toys.frames(5, **look))
    return service.decision(name)


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_search_is_logged_found_by_its_subject_and_erased_like_a_label(service, folder):
    assert enrol(service, "LH117", "Lovelace/14C").json() == {"subject": "Lovelace/14C", "duplicates": []}
    assert enrol(service, "LH117", "Babbage", 3, expires="2h").status_code == 201
    listed = service.json("GET", "/v1/galleries/LH117")
    assert (listed["size"], listed["largest_gallery"], listed["entries"][1]["expires"] is None) == (2, 100, False)
    decision = search(service, "LH117")
    assert (decision["outcome"], decision["subject"]) == ("accept", "Lovelace/14C")
    (entry,) = service.json("GET", "/v1/decisions?q=lovelace")
    assert (entry["id"], entry["gallery"], entry["gallery_size"]) == (decision["id"], "LH117", 2)
    assert [candidate["subject"] for candidate in entry["candidates"]] == ["Lovelace/14C", "Babbage"]
    erased = service.json("DELETE", f"/v1/decisions/{entry['id']}")
    for shown in (erased, service.decision(entry["id"])):
        assert (shown["subject"], shown["candidates"], shown["gallery_size"]) == (None, [], 2)
    assert b"Lovelace" not in on_disk(folder) and b"Babbage" not in on_disk(folder)
    assert service.gate.log.chain.verify()[2] is None
    assert [service("DELETE", "/v1/galleries/LH117/entries/Lovelace/14C").status_code for _ in range(2)] == [204, 404]
    assert search(service, "LH117")["reasons"] == ["not_enrolled"]


def test_evidence_and_exported_references_are_encrypted(service, folder, cli, tmp_path):
    enrol(service, "visitors", "Ada", keep_image="true")
    name = search(service, "visitors", attack=True)["id"]
    files = sorted((folder / "evidence").glob(f"*{name}*"))
    assert len(files) == 3 and all(path.read_bytes().startswith(MAGIC) for path in files)
    assert b"JFIF" not in on_disk(folder)
    served = service("GET", f"/v1/decisions/{name}/evidence/reference").content
    assert decode_image(served, "it").shape == (112, 112, 3)
    (tmp_path / "key").write_text("k" * 32)
    command = ("audit", "evidence", folder, "--id", name, "-o", tmp_path / "out")
    assert "no key was given" in cli(*command)[2] and cli(*command, "--key-file", tmp_path / "key")[0] == 0
    assert (tmp_path / "out" / f"{name}-reference.jpg").read_bytes() == served
    files[0].write_bytes(files[0].read_bytes()[:-1])
    assert "altered" in service("GET", f"/v1/decisions/{name}/evidence/presented").json()["detail"]

    held = service.json("POST", "/v1/references", files={"reference": encode_image(toys.frame(), "BMP")})["id"]
    saved = service("GET", f"/v1/references/{held}").content
    assert saved.startswith(MAGIC)
    added = service.json(
        "POST", "/v1/galleries/visitors/entries", files={"reference": saved}, data={"subject": "again"}
    )
    assert [twin["subject"] for twin in added["duplicates"]] == ["Ada"]


def test_a_name_is_text_and_never_a_path(service, folder):
    names = ["...", ".hidden", "..\\..\\x", "C:\\x", "~root", "vol 117 é", "%2E", "a" * 200]
    for name in names:
        assert service.json("PUT", f"/v1/galleries/{quote(name, safe='')}")["name"] == name
    assert set(names) <= set(service.json("GET", "/v1/galleries"))
    assert {path.parent.parent for path in folder.parent.rglob("gallery.sqlite")} == {folder / "galleries"}
    edgefr.Gallery(folder / "outside", KEY)
    for name, status in (
        ("../outside", 422),
        (str(folder / "outside"), 422),
        ("..", 404),
        ("é" * 200, 422),
        ("x", 404),
    ):
        assert service("POST", "/v1/transactions", data={"gallery": name}).status_code == status


def test_bad_requests_change_nothing(service, monkeypatch):
    for fields in ({"expires": "soon"}, {"expires": "2001-01-01"}, {"subject": "a\nb"}, {"keep": "true"}):
        assert enrol(service, "never", **{"subject": "Ada", **fields}).status_code == 422
    assert service("GET", "/v1/galleries/never").status_code == 404
    assert [enrol(service, "twice", "Ada", replace=given).status_code for given in ("0", "0", "1")] == [201, 422, 201]
    both = service("POST", "/v1/transactions", data={"gallery": "twice", "reference_id": "x"})
    assert both.status_code == 422 and "not both" in both.json()["detail"]
    monkeypatch.setattr("edgefr.service.limits.GALLERIES", 1)
    assert service("PUT", "/v1/galleries/another").status_code == 429


def test_deleting_a_gallery_ends_its_searches_in_error(service, folder):
    enrol(service, "gone", "Ada")
    name = service.json("POST", "/v1/transactions", data={"gallery": "gone"})["id"]
    assert service("DELETE", "/v1/galleries/gone").status_code == 204 and not (folder / "galleries" / "gone").exists()
    enrol(service, "gone", "Ada")  # another gallery, though it may get the same inode
    assert service.push(name, toys.frame())["decision"]["reasons"] == ["gallery_fault"]


def test_an_idle_gallery_loses_its_expired_entries(service, folder, toy, monkeypatch):
    path, reference = folder / "galleries" / "idle" / "gallery.sqlite", toy.enroll(toys.frame(), keep_image=False)
    edgefr.Gallery(path.parent, KEY).add("Ada", reference, expires=timedelta(seconds=0.3))
    sealed = len(path.read_bytes().replace(b"\0", b""))
    monkeypatch.setattr("edgefr.service.galleries._SWEEP_SECONDS", 0)
    service.gate.galleries._sweep_due = 0
    eventually(lambda: len(path.read_bytes().replace(b"\0", b"")) < sealed - 2000)
