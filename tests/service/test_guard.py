"""Who may ask what, and how much."""

import re
import socket
import tempfile

import numpy as np
import pytest

from edgefr.media.images import encode_image
from edgefr.service import limits
from serving import TOKEN, serving
from streams import eventually
from toys import frame, frames

HOLDER = encode_image(frame())


@pytest.fixture(scope="module")
def service(toy_pack, tmp_path_factory):
    with serving(toy_pack, tmp_path_factory.mktemp("log")) as client:
        yield client


def start_upload(service, length, token=TOKEN):
    """A request whose body never comes."""
    connection = socket.create_connection(("127.0.0.1", int(service.url.rpartition(":")[2])), timeout=30)
    head = f"POST /v1/compare HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


def test_each_credential_reaches_only_its_own_routes(service):
    tokens, paths = service.json("GET", "/v1/credentials"), service.using(None).json("GET", "/openapi.json")["paths"]
    routes = [(method, re.sub(r"{\w+}", "x", path)) for path, item in paths.items() for method in item]
    assert {path.split("/")[2] for path in paths if "v1" in path} >= {"compare", "explain", "references", "decisions"}

    def reached(token):
        return {
            path
            for method, path in [*routes, ("get", "/console")]
            if service.using(token)(method, path, params={"unknown": 1}).status_code != 401
        }

    assert reached(None) == reached("wrong") == reached(TOKEN[:-1]) == {"/healthz"}
    page = {f"/kiosk/{name}" for name in ("state", "frames/x", "picture", "look", "logo")}
    assert reached(tokens["kiosk"]) == {"/healthz", *page}
    officer = service.json("POST", "/v1/officers", json={"name": "B 17"})["token"]
    decisions = {f"/v1/decisions{rest}" for rest in ("", "/x", "/x/evidence/x", "/x/where", "/x/overrides")}
    assert reached(officer) == {"/healthz", "/console", "/v1/session", "/v1/changes", *decisions}
    assert service.using(officer)("DELETE", "/v1/decisions/x").status_code == 401
    assert reached(tokens["metrics"]) == {"/healthz", "/metrics"}
    assert reached(TOKEN) == {path for _, path in routes} | {"/console"}


@pytest.mark.parametrize(("token", "length", "status"), [("wrong", 1000, 401), (TOKEN, limits.UPLOAD_BYTES + 1, 413)])
def test_a_refusal_comes_before_the_body(service, token, length, status):
    with start_upload(service, length, token) as connection:
        assert connection.recv(12) == b"HTTP/1.1 %d" % status


def test_a_body_with_no_stated_length_or_no_end_is_bounded(service, monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_BYTES", 2**20)
    assert service("POST", "/v1/compare", data=(bytes(2**16) for _ in range(20))).status_code == 413
    monkeypatch.setattr(limits, "UPLOAD_SECONDS", 0.1)
    with start_upload(service, 1000) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_overload_gets_503_or_429_and_then_passes(service, monkeypatch):
    waiting = [start_upload(service, 1000) for _ in range(limits.REQUESTS + 1)]
    eventually(lambda: service("GET", "/v1/decisions").status_code == 503)
    assert service("GET", "/v1/decisions").headers["Retry-After"] and service("GET", "/healthz").ok
    for connection in waiting:
        connection.close()
    eventually(lambda: service("GET", "/v1/decisions").ok)

    monkeypatch.setattr(limits, "REFERENCES", 2)
    monkeypatch.setattr(limits, "OPEN_TRANSACTIONS", 2)
    for path in ("/v1/references", "/v1/transactions"):
        answers = [service("POST", path, files={"reference": HOLDER}) for _ in range(3)]
        assert [answer.status_code for answer in answers] == [201, 201, 429]
        for answer in answers[:2]:
            service("DELETE", f"{path}/{answer.json()['id']}")
        assert service("DELETE", f"{path}/{service.json('POST', path, files={'reference': HOLDER})['id']}").ok


def test_a_request_cannot_name_a_path_or_an_address(service, tmp_path):
    (photo := tmp_path / "holder.png").write_bytes(HOLDER)
    for text in (str(photo), f"{service.url}/healthz"):
        for options, cause in (
            ({"data": {"reference": text}}, "uploaded file"),
            ({"files": {"reference": (text, text.encode())}}, "not an image"),
            ({"data": {"reference_id": text}}, "no reference"),
            ({"files": {"reference": HOLDER}, "data": {"source": text}}, "source"),
        ):
            assert cause in service("POST", "/v1/transactions", **options).json()["detail"]


def test_no_upload_is_written_to_disk(service, monkeypatch):
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", lambda file: pytest.fail("it was spooled"))
    large = encode_image(np.pad(frame(), ((600, 600), (600, 600), (0, 0)), "edge"), "BMP")
    assert len(large) > 2**23 and service("POST", "/v1/compare", files={"reference": HOLDER, "probe": large}).ok


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("compare", {"files": {"reference": HOLDER}}, "probe"),
        ("compare", {"files": {"probe": HOLDER}}, "reference_id"),
        ("compare", {"files": {"reference": HOLDER, "probe": b""}}, "probe: the image is empty"),
        ("compare", {"files": {"reference": HOLDER, "probe": encode_image(frame(centres=[]))}}, "probe: no face"),
        ("explain", {"files": {"reference": HOLDER, "probe": HOLDER}, "data": {"band": "nan"}}, "band width"),
        ("transactions", {"files": {"reference": HOLDER}, "data": {"deadline": "inf"}}, "deadline"),
        ("transactions", {"files": {"reference": HOLDER}, "data": {"label": "a\x1b[2J"}}, "label"),
        ("transactions", {"files": {"reference": HOLDER}, "data": {"source": "camera"}}, "no camera"),
        ("transactions", {"files": {"reference": HOLDER}, "data": {"lable": "a"}}, "lable: unknown field"),
        ("transactions?label=a", {"files": {"reference": HOLDER}}, "label: unknown field"),
        ("transactions", {"files": {"reference": HOLDER}, "data": {"lane": "north"}}, "lane"),
        ("decisions/a/overrides", {"json": {"outcome": "accept", "note": "a", "oficer": "a"}}, "oficer"),
        ("transactions/{}/frames?format=nv12", {"data": bytes(9)}, "width and height"),
        ("transactions/{}/frames?format=nv12&width=640&height=480", {"data": bytes(9)}, "460800 bytes"),
        ("transactions/{}/frames", {"files": {"frame": HOLDER}}, "--data-binary"),
        ("transactions/{}/frames", {"data": HOLDER[:999]}, "truncated"),
        ("transactions/{}/frames?timestamp=nan", {"data": HOLDER}, "timestamp"),
    ],
)
def test_bad_input_gets_422_and_its_cause(service, path, options, cause):
    name = service.begin(frame())
    answer = service("POST", f"/v1/{path.format(name)}", **options)
    assert answer.status_code == 422 and cause in answer.json()["detail"]
    assert [service.push(name, item) for item in frames(5)][-1]["decision"]["outcome"] == "accept"


def test_the_travellers_credential_cannot_tell_reject_from_refer(service):
    kiosk, seen = service.using(service.json("GET", "/v1/credentials")["kiosk"]), {}
    for look in ({"person": 2}, {"attack": True}):
        name = service.begin(frame(), source="browser")
        assert (
            service("POST", "/v1/transactions", files={"reference": HOLDER}, data={"source": "browser"}).status_code
            == 409
        )
        answers = [
            kiosk("POST", f"/kiosk/frames/{name}", data=encode_image(item, "BMP")) for item in frames(13, **look)
        ]
        answers += [kiosk("GET", path) for path in ("/kiosk/state", "/healthz")]
        seen[service.decision(name)["outcome"]] = [
            re.sub(rf'{name}|\[[\d.,]+\]|"min_face":0\.2', "", item.text) for item in answers
        ]
    assert seen["reject"] == seen["refer"] and "wait for an officer" in seen["refer"][-2]
    assert not re.search(r"\d|score|attack|refer|reject", "".join(seen["refer"]))


def test_the_travellers_credential_cannot_feed_an_uploaded_transaction(service):
    kiosk, name = service.using(service.json("GET", "/v1/credentials")["kiosk"]), service.begin(frame())
    for item in frames(5):
        kiosk("POST", f"/kiosk/frames/{name}", data=encode_image(item, "BMP"))
    assert service.json("POST", f"/v1/transactions/{name}/finish")["decision"]["frames_seen"] == 0
