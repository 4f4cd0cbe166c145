"""Kills, a full disk and Ctrl-C. Nothing is lost, nothing is accepted, and the next start works."""

import hashlib
import http.server
import json
import os
import shutil
import signal
import subprocess
import sys
import threading

import pytest

import edgefr
import toys
from edgefr.media.images import encode_image
from faults import full_disk, killed_while_writing
from streams import Stream, eventually


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEFR_CACHE", str(tmp_path / "cache"))
    (tmp_path / "photo.png").write_bytes(encode_image(toys.frame()))
    return tmp_path / "photo.png"


def command(*words):
    return f"from edgefr.cli.main import main; main({list(map(str, words))})"


def test_a_kill_during_a_download(cli, toy_pack, photo, tmp_path):
    pack, half_sent, go_on = shutil.copytree(toy_pack, tmp_path / "pack"), threading.Event(), threading.Event()
    data = (pack / "embedder" / "model.onnx").read_bytes()

    class Slow(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            first = not half_sent.is_set()
            self.wfile.write(
                b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(data) + data[: 6000 if first else None]
            )
            half_sent.set()
            go_on.wait()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        manifest = json.loads((path := pack / "embedder" / "manifest.json").read_text())
        path.write_text(json.dumps(manifest | {"url": f"http://127.0.0.1:{server.server_port}/model.onnx"}))
        (pack / "embedder" / "model.onnx").unlink()
        with subprocess.Popen([sys.executable, "-c", command("compare", photo, photo, "--pack", pack)]) as process:
            assert half_sent.wait(60)
            process.kill()
        go_on.set()
        assert cli("compare", photo, photo, "--pack", pack)[0] == 0
        server.shutdown()
    (kept,) = (tmp_path / "cache").rglob("model.onnx")
    assert hashlib.sha256(kept.read_bytes()).hexdigest() == manifest["sha256"]


@pytest.mark.parametrize("line", ["compare {0} {0}", "build --backend tensorrt-rtx"])
def test_a_kill_while_a_graph_or_an_engine_is_stored(cli, toy_pack, photo, line):
    if "tensorrt" in line:
        pytest.importorskip("tensorrt_rtx")
    words = [*line.format(photo).split(), "--pack", toy_pack]
    killed_while_writing(command(*words))
    assert cli(*words)[0] == 0


def test_a_reference_survives_a_kill_and_a_full_disk(toy, toy_pack, photo, tmp_path):
    edgefr.Verifier("cpu", pack=toy_pack).enroll(toys.frame(2)).save(path := tmp_path / "holder.ref")
    before, other = path.read_bytes(), toy.enroll(photo)
    with full_disk(), pytest.raises(edgefr.InputError, match=r"cannot write.*holder\.ref"):
        other.save(path)
    assert not list(tmp_path.glob(".*"))
    killed_while_writing(command("enroll", photo, "-o", path, "--pack", toy_pack))
    assert path.read_bytes() == before and not any(draft.stat().st_mode & 0o77 for draft in tmp_path.glob(".*"))


def test_a_full_cache_only_costs_time(toy_pack, photo):
    with full_disk():
        assert edgefr.Verifier("cpu", pack=toy_pack).compare(photo, photo).match


def test_no_output_replaces_a_device(toy, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(edgefr.InputError, match="device"):
        toy.enroll(toys.frame()).save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_ctrl_c_is_a_logged_error(cli, toy_pack, photo, tmp_path):
    nobody, log = toys.frames(9, centres=[]), tmp_path / "log"
    with Stream("http", lambda number: nobody[number % 9]) as stream:
        words = ["verify", photo, stream.address, "--pack", toy_pack, "--log", log, "--deadline", "100"]
        with subprocess.Popen([sys.executable, "-m", "edgefr", *words], stderr=subprocess.PIPE, text=True) as process:
            eventually(lambda: stream.sent > 20)
            process.send_signal(signal.SIGINT)
            assert (process.wait(), process.stderr.read()) == (2, "edgefr: interrupted\n")
    (entry,) = cli("audit", "list", log, "--json")[1]["decisions"]
    assert (entry["outcome"], entry["reasons"]) == ("error", ["interrupted"])
