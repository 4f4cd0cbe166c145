"""The manual's commands and snippets run, its links lead somewhere, and its Python reference is current."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

import edgefr
from manual import ROOT, Reader, blocks, write_files
from serving import Client
from streams import eventually

FIRST_GATE = ROOT / "docs" / "first-gate.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(scope="module")
def files(toy_pack, tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("manual"), toy_pack)


@pytest.fixture
def reader(files, tmp_path, cli):
    with Reader(files, tmp_path, cli) as reader:
        yield reader


@pytest.mark.parametrize("page", [page for page in PAGES if page != FIRST_GATE], ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, reader):
    for block in blocks(page, "sh"):
        reader.type(block)
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_first_gate_goes_as_it_is_told(reader):
    demo, own, strangers, with_settings, serve, hand_in, audit, record, calibrate = blocks(FIRST_GATE, "sh")
    reader.type(demo)
    assert Path("edgefr-demo.png").is_file()
    assert reader.type(own)[0].startswith("accept")
    assert reader.type(strangers)[0].startswith("reject") and Path("why.png").is_file()

    Path("gate.toml").unlink()  # it is a link to the other pages' file
    Path("gate.toml").write_text(*blocks(FIRST_GATE, "toml"))
    assert reader.type(with_settings)[0].startswith("accept")

    credential, _ = reader.type(serve)
    reader.type(hand_in)
    officer = Client(reader.url, token=credential.strip())
    (case,) = eventually(lambda: officer.json("GET", "/v1/decisions?waiting=true"))
    officer.json("POST", f"/v1/decisions/{case['id']}/overrides", json={"outcome": "accept", "note": "It is her"})
    listed, _ = reader.type(audit)
    assert "reject" in listed and "accept" in listed

    reader.type(record)
    assert reader.type(calibrate)[-1].startswith("accept")
    assert edgefr.Verifier("cpu", pack="site").compare("passport.jpg", "selfie.jpg").fmr <= 0.001


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert linked == {page.name for page in PAGES[1:]}


def test_the_python_reference_is_current_and_has_every_public_name():
    text = (ROOT / "docs" / "python.md").read_text()
    assert text == runpy.run_path(ROOT / "docs" / "python_reference.py")["page"](), "run docs/python_reference.py"
    assert set(edgefr.__all__) - set(re.findall(r"^## (\w+)", text, re.MULTILINE)) == {"__version__"}
