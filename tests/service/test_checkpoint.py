"""Lanes, the event stream, reviews, officers and erasure, over real HTTP."""

import json
import runpy
import shutil
from pathlib import Path

import cv2
import pytest

import edgefr
from edgefr.audit.log import AuditLog
from edgefr.core.settings import PageSettings
from edgefr.media.images import load_image
from edgefr.service import limits
from edgefr.service.gate import Gate
from edgefr.service.look import LANGUAGES, load_words
from serving import TOKEN, serving
from streams import Stream
from toys import frame, frames

LIVE, ATTACK = frames(5), frames(3, attack=True)
REVIEW = {"outcome": "accept", "officer": "B 17", "note": "Seen in person"}


@pytest.fixture(scope="module")
def service(toy_pack, tmp_path_factory):
    with serving(toy_pack, tmp_path_factory.mktemp("log"), threads=1) as client:
        yield client


def events(service, query=""):
    """Opens the stream at once, and yields each event's id, name and data."""
    answer = service("GET", f"/v1/events{query}", stream=True)

    def parsed():
        with answer:
            fields = {}
            for line in answer.iter_lines(chunk_size=None, decode_unicode=True):
                name, _, fields[name] = line.partition(": ")
                if name == "data":
                    yield fields["id"], fields["event"], json.loads(fields["data"])

    return parsed()


def test_a_review_reaches_the_transaction_and_the_stream_which_resumes(toy_pack, tmp_path):
    with serving(toy_pack, tmp_path, threads=1) as service:
        stream, name = events(service), service.verify(frame(), ATTACK, label="C01X00T47")["id"]
        first, kind, data = next(stream)
        assert (kind, data["id"], data["final_outcome"], data["waiting"]) == ("decision", name, "refer", True)
        path = f"/v1/decisions/{name}/overrides"
        (review,) = service.json("POST", path, json=REVIEW)["overrides"]
        state = service.json("GET", f"/v1/transactions/{name}")
        assert (state["prompt_code"], state["decision"]["final_outcome"]) == ("proceed", "accept")
        _, kind, data = next(stream)
        assert (kind, data["outcome"], data["final_outcome"], data["review"]) == ("review", "refer", "accept", review)
        held = service("POST", path, json=REVIEW | {"outcome": "reject"})
        assert (held.status_code, held.json()["review"]) == (409, review)

        AuditLog(tmp_path).add_override(name, "reject", "C 23", "from another process", review["id"])
        assert next(stream)[2]["final_outcome"] == service.decision(name)["final_outcome"] == "reject"
        assert service.json("DELETE", f"/v1/decisions/{name}")["erased"]
        assert "C01X00T47" not in service("GET", f"/v1/transactions/{name}").text
    assert [kind for _, kind, _ in stream] == ["erasure"]
    with serving(toy_pack, tmp_path, threads=1) as service:
        resumed = events(service, f"?after={first}")
    resumed = list(resumed)
    assert [kind for _, kind, _ in resumed] == ["review", "review", "erasure"] and "C01X00T47" not in str(resumed)


def test_the_example_controller_opens_on_an_accept_and_on_an_officers_accept(service):
    openings = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "controller.py"))["openings"]
    gate = openings(service.url, TOKEN, after=service.gate.events.latest)
    turned_away, let_in = (service.verify(frame(), ATTACK)["id"] for _ in range(2))
    service.json("POST", f"/v1/decisions/{turned_away}/overrides", json=REVIEW | {"outcome": "reject"})
    service.json("POST", f"/v1/decisions/{let_in}/overrides", json=REVIEW)
    accepted = service.verify(frame(), LIVE)["id"]
    assert [next(gate), next(gate)] == [("default", let_in), ("default", accepted)]


def test_a_waiting_cases_pictures_are_in_bounded_memory_until_its_review(service, monkeypatch):
    monkeypatch.setattr(limits, "HELD_CASES", 2)
    dropped, path = (f"/v1/decisions/{service.verify(frame(), ATTACK)['id']}" for _ in range(2))
    cancelled = service.json("DELETE", f"/v1/transactions/{service.begin(frame())}")["id"]
    waiting = service.json("GET", "/v1/decisions?waiting=true&limit=3")
    assert [entry["pictures"] for entry in waiting] == [["reference"], ["reference", "presented", "scene"], []]
    assert waiting[0]["id"] == cancelled and service("GET", f"{dropped}/evidence/scene").status_code == 404
    assert load_image(service("GET", f"{path}/evidence/scene").content).shape == (240, 320, 3)
    service.json("POST", f"{path}/overrides", json=REVIEW)
    assert service("GET", f"{path}/evidence/scene").status_code == 404
    assert not (service.gate.log.chain.path.parent / "evidence").exists()


def test_an_officers_credential_gives_the_logged_name_and_is_revoked_at_once(cli, service):
    folder = service.gate.log.chain.path.parent
    token = cli("officers", "add", "Zoë 4", "--log", folder)[1].strip()
    officer, path = service.using(token), f"/v1/decisions/{service.verify(frame(), ATTACK)['id']}"
    (review,) = officer.json("POST", f"{path}/overrides", json=REVIEW)["overrides"]
    assert (review["officer"], review["named_by"]) == ("Zoë 4", "credential")
    assert not any(token in item.name + item.read_text() for item in (folder / "officers").iterdir())
    assert cli("officers", "add", "Zoë 4", "--log", folder)[0] == 2
    assert cli("officers", "list", "--log", folder)[1] == "Zoë 4\n"
    assert cli("officers", "remove", "Zoë 4", "--log", folder)[0] == 0 and officer("GET", path).status_code == 401


@pytest.mark.parametrize(("format", "code"), [("rgb", cv2.COLOR_BGR2RGB), ("i420", cv2.COLOR_BGR2YUV_I420)])
def test_raw_frames_give_the_librarys_decision(service, toy, format, code):
    name, raw = service.begin(frame()), [cv2.cvtColor(item, code) for item in LIVE]
    path = f"/v1/transactions/{name}/frames?format={format}&width=640&height=480"
    found = [service.json("POST", path, data=item.tobytes()) for item in raw][-1]["decision"]
    wanted = toy.verify(frame(), [edgefr.Frame(item, format) for item in raw])
    assert (found["outcome"], found["match_score"]) == ("accept", pytest.approx(wanted.match_score))


def test_a_lane_whose_camera_is_down_at_the_start_leaves_the_other_running(toy_pack, tmp_path):
    live = frames(20)
    (stream := Stream("rtsp", lambda number: live[number % 20], interval=0.06).start()).kill()
    settings = edgefr.Settings(lanes={"north": {"camera": {"source": stream.address}}, "south": {}})
    with serving(toy_pack, tmp_path / "log", settings=settings, threads=1) as service:
        told = events(service, "?after=0&lane=north")
        assert service("GET", "/healthz").json()["lanes"] == {"north": ["camera"], "south": []}
        assert service("GET", "/healthz?lane=south").ok and next(told)[1] == "fault"
        assert service.verify(frame(), LIVE, lane="south")["lane"] == "south"
        south = service.using(service.json("GET", "/v1/credentials")["lanes"]["south"])
        assert south.json("GET", "/kiosk/state")["status"] == "ready"
        assert south("GET", "/kiosk/state?lane=north").status_code == 401
        with stream:
            assert next(told)[1] == "recovery"
            service.begin(frame(), source="browser", lane="south")
            service.begin(frame(), source="camera", lane="north")
            assert next(told)[2]["outcome"] == "accept"
            shutil.rmtree(tmp_path / "log")
            assert next(told)[2]["problems"] == ["log"]
            service.verify(frame(), LIVE, lane="north")
            assert next(told)[2]["reasons"] == ["log_fault"]


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"camera": {"source": 0}, "lanes": {"north": {}, "south": {}}}, "same camera"),
        ({"camera": {"source": "clip.mp4"}}, "not a camera"),
        ({"page": {"language": "tlh"}}, "de, en, es, fr"),
        ({"page": {"logo": "absent.png"}}, "absent.png"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_the_start(toy_pack, tmp_path, sections, cause):
    verifier = edgefr.Verifier("cpu", pack=toy_pack, log=tmp_path, settings=edgefr.Settings(**sections))
    with verifier, pytest.raises(edgefr.InputError, match=cause):
        Gate(verifier)


def test_every_language_has_every_prompt(tmp_path):
    english = load_words(PageSettings())
    assert all(english[prompt.name.lower()] == prompt.value for prompt in edgefr.Prompt)
    for language in {path.stem for path in LANGUAGES.iterdir()} - {"en"}:
        assert not set(load_words(PageSettings(language=language)).values()) & set(english.values())
    (own := tmp_path / "own.json").write_text(json.dumps(english | {"proceed": ""}))
    with pytest.raises(edgefr.InputError, match="no text for proceed"):
        load_words(PageSettings(language=str(own)))


def test_operations_have_readable_names(service):
    paths = service.json("GET", "/openapi.json")["paths"]
    names = [operation["operationId"] for path in paths.values() for operation in path.values()]
    assert len(set(names)) == len(names) and paths["/v1/decisions/{id}"]["delete"]["operationId"] == "erase_decision"
