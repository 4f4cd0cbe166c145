import cv2
import pytest

import toys
from edgefr.backends.base import describe
from edgefr.backends.choose import open_backend


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, look in {
        "holder": {},
        "other": {"person": 2},
        "print": {"attack": True},
        "none": {"centres": []},
    }.items():
        cv2.imwrite(str(folder / f"{name}.png"), toys.frame(**look))
        toys.write_video(folder / f"{name}.avi", toys.frames(**look))
    return folder


@pytest.fixture
def run(cli, folder, toy_pack, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda line: cli("--device", "cpu", *line.split(), "--pack", toy_pack)


@pytest.mark.parametrize(
    ("line", "status", "key", "value", "text"),
    [
        ("compare holder.png print.png", 0, "match", True, "match: score"),
        ("compare holder.png other.png", 1, "match", False, "no match"),
        ("explain holder.png other.png --band 14", 0, "width", 14, "do not match"),
        ("pad holder.png", 0, "attack", False, "bona fide"),
        ("pad print.avi", 1, "attack", True, "suspected attack"),
        ("verify holder.png holder.avi", 0, "outcome", "accept", "accept"),
        ("verify holder.png other.avi", 1, "outcome", "reject", "cycles"),
        ("verify holder.png print.avi", 1, "reasons", ["suspected_attack"], "refer"),
        ("verify holder.png none.avi", 1, "outcome", "retry", "no face"),
    ],
)
def test_verdicts(run, line, status, key, value, text):
    found, out, _ = run(f"{line} --json")
    backend = describe(open_backend("cpu", precision="fp32"))  # the toys are too small to be rounded
    assert (found, out[key], out["pack"], out["backend"]) == (status, value, "toy", backend)
    found, out, _ = run(line)
    assert found == status and text in out and "pack toy" in out


def test_enroll_then_verify_with_a_plot(run, folder):
    assert run("enroll holder.png -o holder.ref --no-image")[0] == 0
    _, out, _ = run("verify holder.ref other.avi --plot why.png --json")
    assert set(out["explanation"]["bands"][0]) == {"low", "high", "delta", "absolute", "directed", "typical"}
    assert cv2.imread(str(folder / "why.png")).std() > 10


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("verify holder.png holder.avi", 0),
        ("verify holder.png none.avi", 1),
        ("verify holder.png other.avi --explain never", 1),
        ("verify absent.png other.avi", 2),
        ("explain holder.png none.png", 2),
        ("eval pad absent.csv", 2),
        ("eval pairs absent.csv", 2),
    ],
)
def test_a_run_that_draws_nothing_leaves_no_earlier_picture(run, folder, line, status):
    (earlier := folder / "earlier.png").write_bytes(b"the traveller before")
    assert (run(f"{line} --plot earlier.png")[0], earlier.exists()) == (status, False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compare holder.png none.png", "no face found in none.png"),
        ("compare holder.png absent.png", "absent.png"),
        ("compare holder.png", "required"),
        ("compare holder.png other.png --backend onnxruntime --device cuda", "cuda"),
        ("compare holder.png other.png --models absent", "--models"),
        ("compare holder.png other.png --pad absent", "absent"),
        ("explain holder.png other.png --band nan", "band width"),
        ("explain holder.png other.png --plot absent/why.png", "absent"),
        ("enroll holder.png -o holder.png", "overwrite"),
        ("verify holder.png holder.avi --plot ./holder.png", "overwrite"),
        ("explain holder.png other.png --plot other.png", "overwrite"),
        ("verify holder.png other.png", "compare or pad"),
        ("verify holder.png 99", "camera 99"),
        ("pad none.avi", "no face"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(run, line, cause):
    status, _, err = run(line)
    assert status == 2 and cause in err.splitlines()[-1] and "Traceback" not in err
