import functools
import http.server
import json
import shutil
import threading
from pathlib import Path

import pytest

import edgefr
import toys
from edgefr.models.manifest import load_model
from edgefr.models.pack import load_pack
from edgefr.models.store import locate, read_model, within_reach
from edgefr.ops.instructions import PRECISIONS, usable_instructions


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def pack(toy_pack, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEFR_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(toy_pack, tmp_path / "pack")


@pytest.fixture
def served(pack, tmp_path):
    """The embedder's file is only on a loopback server. Gives that file."""
    (tmp_path / "site").mkdir()
    file = (pack / "embedder" / "model.onnx").rename(tmp_path / "site" / "model.onnx")
    handler = type("Quiet", (http.server.SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=file.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        edit(pack / "embedder" / "manifest.json", url=f"http://127.0.0.1:{server.server_port}/model.onnx")
        yield file
        server.shutdown()


def test_a_download_happens_once_and_again_if_damaged(pack, served):
    model, wanted = load_model(pack / "embedder"), served.read_bytes()
    assert read_model(model) == wanted
    locate(model).write_bytes(b"rot")
    assert read_model(model) == wanted
    served.unlink()
    assert read_model(model) == wanted


def test_a_users_folder_comes_first(pack, served):
    model = load_model(pack / "embedder", models=served.parent)
    read_model(load_model(pack / "embedder"))
    assert locate(model) == served


@pytest.mark.parametrize("fault", ["404", "sha256"])
def test_a_failed_download_names_the_file_its_address_and_the_option(pack, served, tmp_path, fault):
    served.unlink() if fault == "404" else served.write_bytes(b"other")
    with pytest.raises(edgefr.ModelError, match=rf"model\.onnx from http://127.*{fault}.*--models"):
        edgefr.Verifier("cpu", pack=pack)
    assert not [path for path in (tmp_path / "cache" / "models").rglob("*") if path.is_file()]


@pytest.mark.parametrize("first", ["absent.onnx", "other.onnx"])
def test_a_second_address_is_tried_under_the_same_hash(pack, served, first):
    served.with_name("other.onnx").write_bytes(b"other")
    url, wanted = load_model(pack / "embedder").manifest.url, served.read_bytes()
    edit(pack / "embedder" / "manifest.json", url=[url.replace("model.onnx", first), url])
    model = load_model(pack / "embedder")
    served.write_bytes(b"other")
    with pytest.raises(edgefr.ModelError, match=rf"{first} \(.*\) or .*model.onnx \(.*another sha256"):
        read_model(model)
    served.write_bytes(wanted)
    assert within_reach([model], seconds=30) and read_model(model) == wanted


def test_pull_copies_files_for_an_offline_machine(cli, pack, served, tmp_path):
    status, out, _ = cli("models", "pull", pack / "embedder", "--to", tmp_path / "usb", "--json")
    assert (status, out["models"][0]["licence"]) == (0, "Apache-2.0")
    assert (tmp_path / "usb" / "model.onnx").read_bytes() == served.read_bytes()


def test_an_altered_model_is_refused_even_with_a_warm_cache(pack):
    edgefr.Verifier("cpu", pack=pack)
    (pack / "pad" / "model.onnx").write_bytes(b"other")
    with pytest.raises(edgefr.ModelError, match="sha256"):
        edgefr.Verifier("cpu", pack=pack)


def test_a_damaged_or_unwritable_cache_changes_nothing(pack, tmp_path, monkeypatch):
    def score():
        return edgefr.Verifier("cpu", pack=pack).compare(toys.frame(), toys.frame(2)).score

    # An entry that is only its checksum says that the native kernel does not run that model.
    before, entries = score(), [path for path in (tmp_path / "cache").glob("*/*") if path.stat().st_size > 16]
    assert len(entries) == 3 + len(set(PRECISIONS[usable_instructions()[0]]))  # two detectors, PAD and the embedders
    for path in entries:
        data = path.read_bytes()
        path.write_bytes(data[: len(data) // 2] + bytes(40) + data[len(data) // 2 + 40 :])
    assert score() == before
    monkeypatch.setenv("EDGEFR_CACHE", str(entries[0]))
    assert score() == before


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("pack.json", {"format": 2}, "format 1"),
        ("pack.json", {"match": {"threshold": 0.5, "sha256": ["0" * 64]}}, "other model files"),
        ("pack.json", {"match": {"threshold": 45, "sha256": []}}, r"match\.threshold"),
        ("pack.json", {"pad": []}, "pad"),
        ("pack.json", {"pad": ["embedder"]}, "role"),
        ("pad/manifest.json", {"treshold": 0.5}, "treshold"),
        ("pad/manifest.json", {"file": "../x"}, "file"),
        ("pad/manifest.json", {"output": {"tensor": "absent", "width": 1}}, "absent"),
        ("pad/manifest.json", {"output": {"tensor": "y", "width": 2}}, "the graph gives"),
    ],
)
def test_bad_records_name_the_cause(pack, file, changes, cause):
    edit(pack / file, **changes)
    with pytest.raises(edgefr.ModelError, match=cause):
        edgefr.Verifier("cpu", pack=pack).analyze(toys.frame())


def test_a_threshold_follows_its_files():
    assert load_pack(pad="minifasnet").attack_threshold == 0.5
    assert load_pack(pad="minifasnet-v2").attack_threshold is None


def test_format_1_still_opens():
    pack = load_pack(Path(__file__).parents[1] / "fixtures" / "pack-1")
    assert (pack.name, pack.match_threshold, pack.attack_threshold, pack.refer_margin) == ("site", 0.45, 0.3, 0.1)
    assert (pack.pad[0].crop.scale, pack.pad[0].crop.antialias, pack.pad[0].manifest.output.bona_fide) == (
        2.7,
        False,
        1,
    )
