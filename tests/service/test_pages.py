"""Both pages in real Chromium, on toy faces, with a webcam that the test controls."""

import base64
import contextlib
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import edgefr
from edgefr.media.images import encode_image, load_image
from edgefr.service import limits
from edgefr.tools.demo import HOLDER, empty_room, waved_photo
from serving import TOKEN, serving
from streams import Stream, eventually
from toys import frame, frames

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
expect.set_options(timeout=30_000)
# A busy machine may hold a browser's frames up, which these tests are not about.
PATIENT = {"deadline": 60, "fresh_seconds": 30, "stalled_seconds": 30, "earliest_flag": 5}
LIVE, STRANGER = frames(5), frames(5, person=2)

# A canvas stands in for the webcam: `webcam.pictures` are shown in turn, and `webcam.pending` holds a request up.
WEBCAM = """
window.webcam = { pictures: [], pending: false, streams: [], requests: 0 };
const canvas = document.createElement("canvas");
let count = 0;
setInterval(() => {
  const picture = webcam.pictures[count++ % webcam.pictures.length];
  if (!picture) return;
  if (canvas.width !== picture.width) [canvas.width, canvas.height] = [picture.width, picture.height];
  canvas.getContext("2d").drawImage(picture, 0, 0);
}, 90);
navigator.mediaDevices.getUserMedia = async () => {
  webcam.requests++;
  while (webcam.pending || !webcam.pictures.length) await new Promise((resolve) => setTimeout(resolve, 50));
  webcam.streams.push(canvas.captureStream());
  return webcam.streams.at(-1);
};
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    (path := tmp_path_factory.mktemp("clip") / "clip.mjpeg").write_bytes(
        b"".join(encode_image(item, "JPEG") for item in frames(13))
    )
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={path}", "--disable-gpu"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser:
        yield browser


@pytest.fixture(scope="module")
def service(toy_pack, tmp_path_factory):
    (logo := tmp_path_factory.mktemp("site") / "logo.png").write_bytes(encode_image(frame()[:20, :60]))
    south = {"camera": {"rotate": 90}, "page": {"language": "de", "colour": "#ffeecc", "logo": str(logo)}}
    settings = edgefr.Settings(decision=PATIENT, lanes={"north": {}, "south": south, "east": {}, "west": {}})
    with serving(toy_pack, tmp_path_factory.mktemp("log"), settings=settings, threads=1) as client:
        yield client


@contextlib.contextmanager
def opened(browser, service, path, script=""):
    """A page that may raise no error, break no content policy, and ask no other host."""
    with browser.new_context(viewport={"width": 1000, "height": 600}, permissions=["camera"]) as context:
        page, problems = context.new_page(), []
        page.add_init_script(script)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        page.on("request", lambda request: service.url not in request.url and problems.append(request.url))
        page.goto(service.url + path)
        yield page
        assert not problems


def kiosk_path(service, lane):
    return f"/kiosk#{service.json('GET', '/v1/credentials')['lanes'][lane]}"


def film(page, pictures):
    page.evaluate(
        """async (files) => { webcam.pictures = await Promise.all(files.map((file) =>
            createImageBitmap(new Blob([Uint8Array.from(atob(file), (letter) => letter.charCodeAt(0))])))); }""",
        [base64.b64encode(encode_image(np.ascontiguousarray(item), "JPEG")).decode() for item in pictures],
    )


def says(page, text):
    expect(page.locator("#prompt")).to_have_text(text)


def review(service, name, outcome):
    service.json("POST", f"/v1/decisions/{name}/overrides", json={"outcome": outcome, "officer": "A", "note": "seen"})


def test_a_flagged_traveller_waits_until_an_officer_acts(browser, service):
    with opened(browser, service, kiosk_path(service, "north")) as page:  # Chromium's own camera
        says(page, "Welcome")
        zone, mirror = (page.locator(name).bounding_box() for name in ("#zone", "#mirror"))
        assert zone["width"] / mirror["width"] == pytest.approx(0.7, abs=0.01)
        for outcome, prompt in (("reject", "Please follow the officer's instructions"), ("accept", "Please go ahead")):
            name = service.begin(frame(2), source="browser", lane="north")
            says(page, "Please wait for an officer")
            assert service.decision(name)["outcome"] == "reject"
            assert service.json("GET", "/kiosk/state?lane=north")["transaction"]["seconds_left"] is None
            assert not re.search("score|attack|reject|refer", page.content())
            review(service, name, outcome)
            says(page, prompt)
            expect(page.locator("#webcam")).to_be_hidden()


def test_an_accept_is_shown_once_and_faults_say_out_of_service(browser, service, monkeypatch):
    monkeypatch.setattr("edgefr.service.transactions._ACCEPT_SECONDS", 600)
    with opened(browser, service, kiosk_path(service, "east"), WEBCAM) as page:
        eventually(lambda: page.evaluate("webcam.requests"))  # the request is pending
        says(page, "Out of service")
        film(page, frames(8))
        says(page, "Welcome")
        service.begin(frame(), source="browser", lane="east")
        says(page, "Please go ahead")
        expect(page.locator("#webcam")).to_be_hidden()

        page.evaluate("webcam.pending = true; webcam.streams.at(-1).getTracks()[0].stop()")
        says(page, "Out of service")
        eventually(lambda: service("GET", "/healthz?lane=east").json()["problems"] == ["camera"])
        page.evaluate("webcam.pending = false")
        says(page, "Welcome")
        assert service.json("GET", "/kiosk/state?lane=east")["transaction"]["prompt_code"] == "proceed"

        page.route("**/kiosk/state*", lambda route: None)  # the service hangs
        says(page, "Out of service")
        page.unroute_all(behavior="ignoreErrors")
        says(page, "Welcome")
        film(page, LIVE[:1])  # the webcam freezes
        says(page, "Out of service")


def test_one_page_owns_a_lanes_webcam(browser, service, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_SECONDS", 60)
    with opened(browser, service, path := kiosk_path(service, "west"), WEBCAM) as gate:
        film(gate, frames(3, centres=[]))
        says(gate, "Welcome")
        with opened(browser, service, path, WEBCAM) as other:
            film(other, LIVE)
            name = service.begin(frame(), source="browser", lane="west")
            expect(other.locator("#hint")).to_have_text("This gate is open on another screen")
            says(gate, "Move closer")
            assert other.evaluate("webcam.requests") == 0
            gate.goto(f"{service.url}/healthz")
            says(other, "Welcome")  # and it may not finish the other page's transaction
            assert service.json("POST", f"/v1/transactions/{name}/finish")["decision"]["frames_used"] == 0


def test_a_lane_has_its_own_words_look_and_turn(browser, service):
    with opened(browser, service, kiosk_path(service, "south"), WEBCAM) as page:
        film(page, [np.rot90(item) for item in frames(8)])
        says(page, "Willkommen")
        expect(page.locator("#logo")).to_have_js_property("naturalWidth", 60)
        expect(page.locator("body")).to_have_css("background-color", "rgb(255, 238, 204)")
        video, mirror = (page.locator(name).bounding_box() for name in ("#webcam", "#mirror"))
        assert video == pytest.approx(mirror, abs=1) and mirror["width"] > mirror["height"]
        service.begin(frame(), source="browser", lane="south")
        says(page, "Bitte gehen Sie weiter")
        page.goto(f"{service.url}/kiosk#wrong")
        expect(page.locator("#hint")).to_contain_text("officer's console")


def test_the_travellers_page_with_the_gates_camera(browser, toy_pack, tmp_path):
    live = frames(10, centres=[(200, 240), (440, 240)])
    with (
        Stream("rtsp", lambda number: live[number % 10], interval=0.1) as stream,
        serving(toy_pack, tmp_path / "log", stream.address, threads=1) as service,
        opened(browser, service, kiosk_path(service, "default")) as page,
    ):
        expect(page.locator("#picture")).to_have_js_property("naturalWidth", 640)
        service.begin(frame(), source="camera", deadline=60)
        says(page, "One person at a time")
        expect(page.locator("#box")).to_be_visible()
        shutil.rmtree(tmp_path / "log")
        says(page, "Out of service")


def sign_in(page, token):
    page.get_by_label("Your token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def record(page, button, note):
    page.get_by_label("Note").fill(note)
    page.keyboard.press("Enter")  # which records nothing
    page.get_by_role("button", name=button).click()


def test_two_officers_review_one_case(browser, service):
    label = "Gate 4, passport C01X00T47 <img src=x onerror=alert(1)>"
    older = service.verify(frame(), STRANGER, lane="north", label="older")["id"]
    name = service.verify(frame(), LIVE[:2] + STRANGER, lane="north", label=label)["id"]
    tokens = [service.json("POST", "/v1/officers", json={"name": who})["token"] for who in ("B 17", "C 23")]
    with opened(browser, service, "/") as first, opened(browser, service, "/") as second:
        sign_in(first, "wrong")
        expect(first.get_by_role("alert")).to_contain_text("not this service's")
        for page, token in zip((first, second), tokens, strict=True):
            sign_in(page, token)
            expect(page.locator("#whom")).to_contain_text(label)
        expect(first.locator("#evidence figcaption")).to_contain_text(["Reference", "First person", "Second person"])
        expect(first.locator("#why .bar")).to_have_count(20)
        first.get_by_role("button", name="Show where").click()
        expect(first.locator("#where canvas")).to_have_count(3)

        # A note outlasts a look at another case, and a new flag moves no row.
        first.get_by_label("Note").fill("half a thought")
        first.get_by_role("button", name="older").first.click()
        expect(first.locator("#about")).to_contain_text(older)
        (row := first.get_by_role("button", name=label)).click()
        expect(first.get_by_label("Note")).to_have_value("half a thought")
        place = row.bounding_box()
        service.json("DELETE", f"/v1/transactions/{service.begin(frame(), lane='north', label='cancelled')}")
        expect(first.locator("#decisions")).to_contain_text("cancelled")
        assert row.bounding_box() == pytest.approx(place, abs=1)

        # The first answer is lost on its way back.
        first.route("**/overrides", lambda route: (route.fetch(), route.abort()), times=1)
        record(first, "Record reject", label)
        expect(first.get_by_role("button", name="Replace with accept")).to_be_visible()
        expect(first.get_by_role("alert")).to_have_text("")
        expect(second.locator("#evidence img")).to_have_count(0)
        record(second, "Record accept", "I know her")
        expect(second.get_by_role("alert")).to_contain_text("B 17 has recorded reject")
        assert service.json("GET", f"/v1/decisions/{name}")["final_outcome"] == "reject"
        second.get_by_role("button", name="Replace with accept").click()
        expect(first.locator("#overrides li")).to_contain_text([label, "I know her"])
        overrides = service.json("GET", f"/v1/decisions/{name}")["overrides"]
        assert [(item["officer"], item["outcome"]) for item in overrides] == [("B 17", "reject"), ("C 23", "accept")]

        service("DELETE", "/v1/officers/C 23")
        service("DELETE", f"/v1/decisions/{name}")
        expect(second.get_by_label("Your token")).to_be_visible()
        expect(first.locator("body")).not_to_contain_text("C01X00T47")


def test_the_console_pages_searches_and_notices_a_hung_service(browser, service):
    name = service.verify(frame(), STRANGER, lane="north", label="Müller")["id"]
    body = service.gate.log.chain.select("WHERE decision = ?", [name])[0].fields()
    for number in range(55):
        service.gate.log.add_decision(f"filler{number}", body | {"id": f"filler{number}", "label": "filler"}, {})
    with opened(browser, service, "/") as page:
        sign_in(page, TOKEN)
        expect(page.locator("#decisions li")).to_have_count(50)
        expect(page.locator("#kiosk")).to_have_attribute("href", kiosk_path(service, "north")[1:])
        page.get_by_role("button", name="Older decisions").click()
        expect(page.locator("#end")).to_have_text("That is all.")
        page.get_by_label("Search").fill("MÜLL")
        expect(page.locator("#decisions li")).to_have_count(1)
        page.get_by_role("button", name="Müller").click()
        expect(page.locator("#evidence img").first).to_have_js_property("naturalWidth", 112)
        page.route("**/v1/changes*", lambda route: None)
        expect(page.locator("#health")).to_have_text("No connection to the service")
        expect(page.locator("#evidence img")).to_have_count(0)
        page.unroute_all(behavior="ignoreErrors")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Your token")).to_be_visible()


def test_the_console_shows_a_search_and_its_candidates_as_text(browser, service):
    for subject in ("<b>14C</b>", "14D"):
        files = {"reference": encode_image(frame(), "BMP")}
        service.json("POST", "/v1/galleries/flight 117/entries", files=files, data={"subject": subject})
    name = service.json("POST", "/v1/transactions", data={"gallery": "flight 117", "lane": "west"})["id"]
    any(service.push(name, picture)["decision"] for picture in LIVE)
    with opened(browser, service, "/console", f"sessionStorage.token = {TOKEN!r}") as page:
        expect(page.locator("#headline")).to_have_text("Close candidates")
        expect(page.locator("#searched h3")).to_have_text("Search of 2 enrolled in flight 117")
        expect(page.locator("#candidates li")).to_contain_text(["<b>14C</b>", "14D"])
        service.json("DELETE", f"/v1/decisions/{name}")
        expect(page.locator("#candidates")).to_have_text("The candidates were erased.")


def test_an_officer_sees_what_should_have_been_behind_a_photo_and_where_pad_suspects_one(browser, tmp_path):
    strict = {"decision": {"attack_threshold": 1e-9}}
    settings = edgefr.Settings(decision=PATIENT | {"attack_threshold": 1 - 1e-9}, lanes={"all": {}, "strict": strict})
    with serving("embedded", tmp_path, settings=settings) as service:
        for lane, names in (("all", ["scene", "empty_scene"]), ("strict", ["scene"])):
            decision = service.verify(load_image(HOLDER), [*empty_room(), *waved_photo(HOLDER, 5)], lane=lane)
            with opened(browser, service, "/console", f"sessionStorage.token = {TOKEN!r}") as page:
                expect(page.locator("#about")).to_contain_text(decision["id"])
                expect(page.locator("#evidence img")).to_have_count(2 + len(names))
                shown = page.locator("#evidence img").evaluate_all(
                    "images => images.map((image) => image.dataset.name)"
                )
                assert shown == ["reference", "presented", *names]
                if lane == "all":
                    expect(page.locator("#presence")).to_contain_text("The room was not to be seen")
                else:
                    expect(page.locator("#where figcaption")).to_contain_text("looks like a photo or a screen")
                    assert "pad_view" in service.json("GET", f"/v1/decisions/{decision['id']}")["pictures"]
            review(service, decision["id"], "reject")
