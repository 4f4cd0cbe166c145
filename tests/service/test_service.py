"""The service's answers, over real HTTP."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import edgefr
from edgefr.media.images import encode_image, load_image
from edgefr.service import limits, schemas
from faults import FaultyBackend, crash
from passports import iso_19794
from serving import Client, serving
from streams import SECRET, Stream, eventually
from toys import frame, frames, masked

HOLDER, OTHER = encode_image(frame()), encode_image(frame(2))
RUNS = {"accept": frames(5), "reject": frames(12, person=2), "refer": frames(12, attack=True), "retry": frames(2)}


@pytest.fixture(scope="module")
def service(toy_pack, tmp_path_factory):
    with serving(toy_pack, tmp_path_factory.mktemp("log"), evidence_days=1) as client:
        yield client


def metric(service, name):
    return float(re.search(rf"^edgefr_{re.escape(name)} (\S+)$", service("GET", "/metrics").text, re.MULTILINE)[1])


def test_compare_and_explain_give_the_librarys_results(service, toy):
    files = {"reference": iso_19794(HOLDER), "probe": OTHER}
    assert service.json("POST", "/v1/compare", files=files) == toy.compare(HOLDER, OTHER).to_dict()
    found = schemas.Explanation(**service.json("POST", "/v1/explain", files=files, data={"band": 14, "norm": "l1"}))
    wanted = toy.explain(HOLDER, OTHER, 14, "l1")
    assert [band.delta for band in found.bands] == pytest.approx([band.delta for band in wanted.bands], abs=1e-6)
    assert load_image(service("POST", "/v1/explain", files=files, data={"plot": True}).content).std() > 10


def test_a_reference_is_held_downloaded_and_forgotten(service, monkeypatch):
    def compare(**options):
        return service("POST", "/v1/compare", files={"probe": HOLDER} | options.pop("files", {}), **options)

    name = service.json("POST", "/v1/references", files={"reference": HOLDER}, data={"keep_image": False})["id"]
    saved = service("GET", f"/v1/references/{name}").content
    assert edgefr.Reference.from_bytes(saved).crop is None
    assert compare(data={"reference_id": name}).json()["match"] and compare(files={"reference": saved}).json()["match"]
    assert service("DELETE", f"/v1/references/{name}").status_code == 204
    assert compare(data={"reference_id": name}).status_code == 404
    monkeypatch.setattr(limits, "REFERENCE_SECONDS", 0)
    name = service.json("POST", "/v1/references", files={"reference": HOLDER})["id"]
    eventually(lambda: service("GET", f"/v1/references/{name}").status_code == 404)


def test_a_poor_reference_is_refused_with_its_cause(service):
    answer = service("POST", "/v1/compare", files={"reference": HOLDER, "probe": encode_image(masked(frame()))})
    assert answer.status_code == 422 and re.match("probe: .* covered", answer.json()["detail"])


def test_wild_timestamps_are_refused_and_the_widest_allowed_are_logged(service):
    name = service.begin(frame())
    answers = [
        service("POST", f"/v1/transactions/{name}/frames", params={"timestamp": timestamp}, data=HOLDER)
        for timestamp in (-1e308, 1e308, -1e12, 1e12)
    ]
    assert [answer.status_code for answer in answers] == [422, 422, 200, 200]
    assert service.json("GET", f"/v1/decisions/{name}")["outcome"] == "retry"


def test_finish_after_a_silence_does_not_accept(service, monkeypatch):
    name = service.begin(frame())
    for item in frames(4):
        service.push(name, item)
    monkeypatch.setattr("edgefr.decide.clock.time", SimpleNamespace(monotonic=lambda: time.monotonic() + 8))
    assert service.json("POST", f"/v1/transactions/{name}/finish")["decision"]["reasons"] == ["stale_frames"]


def test_eight_clients_get_the_serial_results(service, toy):
    def steady(decision):
        return {key: decision[key] for key in ("outcome", "reasons", "match_score", "attack_score", "frames_used")}

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda run: steady(service.verify(frame(), run)), [*RUNS.values()] * 2))
    assert found == [steady(toy.verify(frame(), run).to_dict()) for run in RUNS.values()] * 2
    assert [item["outcome"] for item in found] == [*RUNS] * 2


def test_prompts_are_streamed_until_the_decision(service):
    name = service.begin(frame())
    with service("GET", f"/v1/transactions/{name}/events", stream=True) as events:
        lines = events.iter_lines(chunk_size=None)
        assert next(lines) == b"event: prompt"
        for item in frames(2, centres=[(160, 240), (480, 240)]) + RUNS["accept"]:
            service.push(name, item)
        states = [schemas.TransactionState(**json.loads(line[6:])) for line in lines if line.startswith(b"data: ")]
    assert [state.prompt_code for state in states] == ["look_at_camera", "one_person", "keep_looking", "proceed"]
    assert states[-1].decision.id == name


def test_an_officer_reads_and_overrides_a_decision(service):
    path = "/v1/decisions/" + service.verify(frame(), RUNS["refer"], label="gate 4")["id"]
    service.verify(frame(), RUNS["accept"])
    eventually(lambda: service.json("GET", path)["explanation"])
    override = {"outcome": "accept", "officer": "B 17", "note": "Seen in person"}
    assert service("POST", f"{path}/overrides", json=override | {"note": " "}).status_code == 422
    service.json("POST", f"{path}/overrides", json=override)
    (entry,) = service.json("GET", "/v1/decisions", params={"flagged": True, "limit": 1})
    assert set(entry) == set(schemas.Entry.model_fields)
    entry = schemas.Entry(**entry)
    assert (entry.outcome, entry.label, entry.overrides[0].note) == ("refer", "gate 4", "Seen in person")
    assert load_image(service("GET", f"{path}/evidence/presented").content).shape == (112, 112, 3)
    assert all(item["number"] < entry.number for item in service.json("GET", f"/v1/decisions?before={entry.number}"))


def test_metrics_count_outcomes_alarms_and_stages(service):
    names = ['decisions_total{outcome="refer"}', "pad_alarms_total", "pad_checks_total"]
    before = [metric(service, name) for name in names]
    for outcome in ("refer", "reject", "accept"):
        service.verify(frame(), RUNS[outcome])
    assert [metric(service, name) - old for name, old in zip(names, before, strict=True)] == [1, 1, 3]
    assert 0 < metric(service, "pad_alarm_rate") < 1
    for stage in ("decode", "detect", "embed", "pad", "frame", "log"):
        assert metric(service, f'stage_seconds_count{{stage="{stage}"}}') >= 3


def test_a_transaction_that_is_left_or_cancelled_is_never_accepted(service, monkeypatch):
    left, cancelled = service.begin(frame(), deadline=2), service.begin(frame())
    for name in (left, cancelled):
        for item in RUNS["accept"][:4]:
            service.json("POST", f"/v1/transactions/{name}/frames?timestamp=0", data=encode_image(item, "BMP"))
    assert service.json("DELETE", f"/v1/transactions/{cancelled}")["decision"]["reasons"] == ["interrupted"]
    assert service.decision(left)["reasons"] == ["camera_fault"]
    assert service.push(left, RUNS["accept"][4])["decision"]["outcome"] == "error"
    monkeypatch.setattr(limits, "FIRST_FRAME_SECONDS", 0)
    assert service.decision(service.begin(frame()))["outcome"] == "retry"


def test_a_device_fault_shows_in_healthz_until_it_is_over(toy_pack, tmp_path):
    with serving(toy_pack, tmp_path, backend=(backend := FaultyBackend())) as service:
        name = service.begin(frame())
        with backend.failing(crash):
            assert service.push(name, frame())["decision"]["reasons"] == ["device_fault"]
            assert service("GET", "/healthz").json()["problems"] == ["device"]
            assert service("POST", "/v1/references", files={"reference": HOLDER}).status_code == 503
        eventually(lambda: service("GET", "/healthz").ok)


def test_a_lost_log_gives_error_and_shows_in_healthz(toy_pack, tmp_path):
    with serving(toy_pack, tmp_path / "log") as service:
        shutil.rmtree(tmp_path / "log")
        assert service.verify(frame(), RUNS["accept"])["reasons"] == ["log_fault"]
        assert service("GET", "/healthz").json()["problems"] == ["log"]


def test_the_gates_own_camera(toy_pack, tmp_path):
    live = frames(20)
    with (
        Stream("rtsp", lambda number: live[number % 20]) as stream,
        serving(toy_pack, tmp_path, edgefr.Camera(stream.address, timeout=2)) as service,
    ):
        assert service.decision(service.begin(frame(), source="camera"))["outcome"] == "accept"
        assert load_image(service("GET", "/kiosk/picture").content).shape == (480, 640, 3)
        stream.kill()
        eventually(lambda: service("GET", "/healthz").json()["problems"] == ["camera"])
        name = service.begin(frame(), source="camera")
        assert service("POST", f"/v1/transactions/{name}/frames", data=HOLDER).status_code == 409
        assert service.decision(name)["reasons"] == ["camera_fault"]
        assert SECRET not in service("GET", "/v1/decisions").text
        stream.start()
        eventually(lambda: service("GET", "/healthz").ok)
        assert service.decision(service.begin(frame(), source="camera"))["outcome"] == "accept"


def test_the_command_makes_a_private_token_and_stops_cleanly(cli, toy_pack, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    tokens = set()
    for stop in (signal.SIGTERM, signal.SIGINT):
        command = [sys.executable, "-m", "edgefr", "serve", "--port", "0", "--pack", toy_pack]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                said = process.stderr.readline() + process.stderr.readline()
                tokens.add(token := (tmp_path / "edgefr" / "token").read_text().strip())
                service = Client(re.search(r"serving (http://127.0.0.1:\d+)", said)[1], token=token)
                name = service.begin(frame(), label="C01X00T47")
                events = service("GET", f"/v1/transactions/{name}/events", stream=True)
            finally:
                process.send_signal(stop)
            assert "interrupted" in events.text and process.wait() == 0
            (line,) = process.stderr.readlines()
            assert token not in said and f"decision {name} lane default: error interrupted" in line
            assert "C01X00T47" not in line
    assert len(tokens) == 1 and (tmp_path / "edgefr" / "token").stat().st_mode & 0o77 == 0
    assert [entry["outcome"] for entry in cli("audit", "list", "--json")[1]["decisions"]] == ["error"] * 2
