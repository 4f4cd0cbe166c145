"""Both pages in real Chromium, with a clip as its camera, on the embedded pack."""

import contextlib
import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import edgefr
from edgefr.media.images import encode_image, load_image
from edgefr.tools.demo import HOLDER, STRANGER
from serving import TOKEN, serving
from streams import Stream, eventually

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(clip, tmp_path_factory):
    (path := tmp_path_factory.mktemp("clip") / "clip.mjpeg").write_bytes(
        b"".join(encode_image(item, "JPEG") for item in clip)
    )
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={path}", "--disable-gpu"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser:
        yield browser


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving("embedded", tmp_path_factory.mktemp("log"), evidence_days=7) as client:
        yield client


@contextlib.contextmanager
def opened(browser, service, path, permissions=("camera",)):
    """A page that may raise no error, break no content policy, and ask no other host."""
    with browser.new_context(viewport={"width": 1366, "height": 860}, permissions=list(permissions)) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        page.on("request", lambda request: service.url not in request.url and problems.append(request.url))
        page.goto(service.url + path)
        yield page
        assert not problems


def photograph(page, name):
    if folder := os.environ.get("EDGEFR_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def kiosk_path(service):
    return f"/kiosk#{service.json('GET', '/v1/credentials')['kiosk']}"


def test_the_travellers_page_with_the_browsers_webcam(browser, service):
    with opened(browser, service, kiosk_path(service)) as page:
        expect(page.locator("#prompt")).to_have_text("Welcome")
        photograph(page, "idle")
        for reference, prompt, outcome in ((HOLDER, "go ahead", "accept"), (STRANGER, "wait for an officer", "reject")):
            name = service.begin(load_image(reference), source="browser", deadline=60)
            expect(page.locator("#prompt")).to_have_text(f"Please {prompt}")
            photograph(page, outcome)
            assert service.decision(name)["outcome"] == outcome
            assert not re.search("score|attack|reject|refer", page.content())


def test_the_travellers_page_with_the_gates_camera(browser, clip, tmp_path):
    with (
        Stream("rtsp", lambda number: clip[number % len(clip)]) as stream,
        serving("embedded", tmp_path, edgefr.Camera(stream.address)) as service,
        opened(browser, service, kiosk_path(service), permissions=()) as page,
    ):
        expect(page.locator("#picture")).to_have_js_property("naturalWidth", 640)
        stream.picture = lambda number: clip[number % len(clip)] // 9
        eventually(lambda: service.gate.camera.peek().data.max() < 40)
        service.begin(load_image(HOLDER), source="camera", deadline=60)
        expect(page.locator("#prompt")).to_have_text("Step into the light")
        eventually(lambda: (page.locator("#box").bounding_box() or {}).get("width", 0) > 80)
        photograph(page, "prompt")
        stream.picture = lambda number: clip[number % len(clip)]
        expect(page.locator("#prompt")).to_have_text("Please go ahead")


def test_the_travellers_page_says_what_it_lacks(browser, service):
    with opened(browser, service, "/kiosk") as page:
        expect(page.locator("#hint")).to_contain_text("officer's console")


def test_an_officer_signs_in_reviews_and_overrides(browser, service, clip):
    markup = "<img src=x onerror=alert(1)>"
    name = service.verify(load_image(STRANGER), clip, label=f"Gate 4 {markup}")["id"]
    service.verify(load_image(HOLDER), clip)
    with opened(browser, service, "/") as page:
        for token in ("wrong", TOKEN):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Sign in").click()
            if token == "wrong":
                expect(page.get_by_role("alert")).to_contain_text("not this service's")
                photograph(page, "sign-in")
        expect(page.locator("#about")).to_contain_text(markup)
        expect(page.locator("#why .bar")).to_have_count(20)
        expect(page.locator("#evidence img").last).to_have_js_property("naturalWidth", 320)
        expect(page.locator("#decisions .accept")).to_have_count(0)
        page.get_by_label("Officer").fill("B 17")
        page.get_by_label("Note").fill(markup)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Record reject").click()
        expect(page.locator("#overrides")).to_contain_text(markup)
        (override,) = service.json("GET", f"/v1/decisions/{name}")["overrides"]
        assert (override["outcome"], override["officer"], override["note"]) == ("reject", "B 17", markup)
        page.reload()
        page.get_by_label("Flagged only").uncheck()
        expect(page.locator("#decisions .accept").first).to_be_visible()
        expect(page.locator("#kiosk")).to_have_attribute("href", kiosk_path(service)[1:])
        photograph(page, "console")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
