import csv
import hashlib
import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import edgefr
import toys
from edgefr.audit.log import AuditLog
from edgefr.media.images import load_image
from faults import full_disk
from toys import frame, frames

ATTACK, LIVE = frames(3, attack=True), frames(5)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "log ?#é"


@pytest.fixture
def open_gate(toy_pack, folder):
    return lambda **options: edgefr.Verifier("cpu", pack=toy_pack, log=folder, **options)


@pytest.fixture
def decisions(open_gate):
    """Four records: an accept, a refer, its explanation and its override."""
    with open_gate() as verifier:
        found = [verifier.verify(frame(), LIVE), verifier.verify(frame(), ATTACK, label="=1+1")]
        assert found[1].explanation
        verifier.log.add_override(found[1].id, "accept", "@officer", 'seen, "in person"\n-')
    return found


def test_a_record_holds_the_decision_and_no_face(cli, toy, decisions, folder):
    flagged, accepted = cli("audit", "list", folder, "--json")[1]["decisions"]
    for key in ("id", "outcome", "reasons", "match_score", "attack_score", "match_threshold", "attack_threshold"):
        assert flagged[key] == decisions[1].to_dict()[key]
    assert [model["sha256"] for model in accepted["models"]] == [model.manifest.sha256 for model in toy.pack.models]
    assert {"frame", "detect", "embed", "pad"} <= set(accepted["timings"])
    assert (flagged["explanation"]["kind"], flagged["overrides"][0]["outcome"]) == ("attack", "accept")
    assert [path.name for path in folder.iterdir()] == ["audit.sqlite"] and "embedding" not in str(flagged)
    assert (folder.stat().st_mode & 0o77, (folder / "audit.sqlite").stat().st_mode & 0o77) == (0, 0)
    assert cli("audit", "list", folder, "--flagged")[1].count("\n") == 2


def test_an_export_can_be_checked_with_no_edgefr(cli, decisions, folder):
    head = "0" * 64
    for record in map(json.loads, cli("audit", "export", folder)[1].splitlines()):
        fields = (head, str(record["number"]), record["time"], record["kind"], record["decision"], record["body"])
        head = hashlib.sha256("\n".join(fields).encode()).hexdigest()
        assert head == record["hash"]
        seal = record["private"] and hashlib.sha256(record["private"].encode()).hexdigest()
        assert json.loads(record["body"]).get("private_sha256") == seal
    status, out, _ = cli("audit", "verify", folder, "--head", head, "--json")
    assert (status, out["records"], out["head"]) == (0, 4, head)


def test_a_csv_export_keeps_text_as_text(cli, decisions, folder, tmp_path):
    assert cli("audit", "export", folder, "-o", tmp_path / "all.csv")[0] == 0
    with (tmp_path / "all.csv").open(newline="") as file:
        row, _ = csv.DictReader(file)
    assert (row["label"], row["override_officer"], row["override_note"]) == (
        "'=1+1",
        "'@officer",
        'seen, "in person"\n-',
    )
    assert cli("audit", "export", folder, "-o", folder / "audit.sqlite")[0] == 2


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ("UPDATE records SET body = replace(body, 'refer', 'accept') WHERE number = 2", "record 2 was altered"),
        ("UPDATE records SET time = '2020' WHERE number = 1", "record 1 was altered"),
        ("UPDATE records SET decision = 'x' WHERE number = 4", "record 4 was altered"),
        ("UPDATE records SET private = replace(private, '1+1', '1+2') WHERE number = 2", "record 2 was altered"),
        ("UPDATE records SET private = NULL WHERE number = 4", "record 4 was altered: its text is gone"),
        ("""UPDATE records SET private = '{"status":"failed"}' WHERE number = 3""", "record 3 was altered"),
        ("DELETE FROM records WHERE number = 1", "record 1 is missing"),
        ("DELETE FROM records WHERE number = 4", "record 4 is missing"),
        ("DELETE FROM records WHERE number = 4; UPDATE sqlite_sequence SET seq = 3", "cut short"),
    ],
)
def test_tampering_is_found(cli, decisions, folder, change, problem):
    head = cli("audit", "verify", folder, "--json")[1]["head"]
    with closing(sqlite3.connect(folder / "audit.sqlite")) as database:
        database.executescript(change)
    status, out, _ = cli("audit", "verify", folder, "--head", head)
    assert status == 1 and problem in out


def test_evidence_is_for_flagged_decisions_private_and_expires(open_gate, folder, monkeypatch):
    with open_gate(evidence_days=2) as verifier:
        verifier.verify(frame(), LIVE)
        assert not (folder / "evidence").exists()
        name, log = verifier.verify(frame(), ATTACK).id, verifier.log
        kept = log.entry(name)["evidence"]
        assert [path.stat().st_mode & 0o77 for path in (folder / "evidence").iterdir()] == [0] * 3
        assert np.abs(load_image(log.evidence.read(name, kept, "scene")) - ATTACK[0][::2, ::2].astype(int)).mean() < 9
        later = time.time() + 2 * 86400 + 5
        monkeypatch.setattr(time, "time", lambda: later)
        assert log.evidence.read(name, kept, "scene") is None
    with closing(AuditLog(folder, create=False)) as log:
        assert not list((folder / "evidence").iterdir()) and log.chain.verify()[2] is None


@pytest.mark.parametrize("source", [LIVE, ATTACK], ids=["accept", "evidence"])
def test_a_full_disk_gives_error_and_the_log_then_goes_on(open_gate, source):
    with open_gate(evidence_days=1) as verifier:
        reference, log = verifier.enroll(frame()), verifier.log
        with full_disk():
            decision = verifier.verify(reference, source)
        assert (decision.outcome, decision.reasons[0], decision.accepted) == ("error", "log_fault", False)
        assert verifier.verify(reference, LIVE).accepted
        assert [record.kind for record in log.chain] == ["gap", "decision"] and log.chain.verify()[2] is None


def test_a_log_that_is_deleted_or_closed_gives_error(open_gate, folder):
    with open_gate() as verifier:
        shutil.rmtree(folder)
        assert verifier.verify(frame(), LIVE).reasons == ("log_fault",)
    with open_gate() as verifier:
        verifier.log.close()
        assert verifier.verify(frame(), LIVE).reasons == ("log_fault",)


@pytest.mark.parametrize("content", [b"not a database" * 99, None])
def test_another_file_is_refused_and_left_alone(open_gate, folder, content):
    folder.mkdir()
    if content:
        (folder / "audit.sqlite").write_bytes(content)
    else:
        with closing(sqlite3.connect(folder / "audit.sqlite")) as database:
            database.executescript("CREATE TABLE later (x); PRAGMA user_version = 3")
    before = (folder / "audit.sqlite").read_bytes()
    with pytest.raises(edgefr.LogError, match=r"not a database|format 1"):
        open_gate()
    assert (folder / "audit.sqlite").read_bytes() == before


_GATE = """
import sys, edgefr, toys
verifier = edgefr.Verifier("cpu", pack=sys.argv[1], log=sys.argv[2], evidence_days=1, threads=1)
reference, runs = verifier.enroll(toys.frame()), [toys.frames(5), toys.frames(1, attack=True)]
while True:
    for run in runs:
        decision = verifier.verify(reference, run)
        print(decision.id, decision.outcome, flush=True)
"""


def test_after_a_kill_at_any_moment_every_returned_decision_is_there(toy_pack, folder):
    random, returned = np.random.default_rng(0), {}
    for _ in range(3):
        command, place = [sys.executable, "-c", _GATE, toy_pack, folder], Path(toys.__file__).parent
        gates = [subprocess.Popen(command, cwd=place, stdout=subprocess.PIPE, text=True) for _ in range(2)]
        for gate in gates:
            with gate:
                lines = [gate.stdout.readline() for _ in range(3)]
                time.sleep(random.uniform(0, 0.1))
                gate.kill()
                returned |= dict(line.split() for line in lines + gate.stdout.readlines() if line.endswith("\n"))
        with closing(AuditLog(folder, create=False)) as log:
            assert {name: log.entry(name)["outcome"] for name in returned} == returned
            assert log.chain.verify()[2] is None
    assert len(returned) >= 18 and set(returned.values()) == {"accept", "refer"}


def test_verify_logs_from_the_command_line(cli, toy_pack, folder, tmp_path):
    (photo := tmp_path / "photo").write_bytes(edgefr.media.images.encode_image(frame()))
    words = ["verify", photo, toys.write_video(tmp_path / "v.avi", ATTACK), "--pack", toy_pack, "--json"]
    out = cli(*words, "--log", folder)[1]
    (entry,) = cli("audit", "list", folder, "--json")[1]["decisions"]
    assert (entry["id"], entry["explanation"]) == (out["id"], out["explanation"])
    for more in (["--log", photo], ["--evidence-days", 1], ["--log", folder, "--evidence-days", "nan"]):
        assert cli(*words, *more)[0] == 2
    assert cli("audit", "verify", tmp_path / "absent")[0] == 2 and not (tmp_path / "absent").exists()


@pytest.mark.parametrize("name", ["log-1", "log-2"])
def test_each_stored_format_still_opens_and_grows(open_gate, folder, name):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / name, folder)
    with open_gate() as verifier:
        verifier.verify(frame(), LIVE)
        _, flagged, accepted = verifier.log.entries()
        assert verifier.log.chain.verify()[::2] == ({"log-1": 5, "log-2": 6}[name], None)
    assert (accepted["outcome"], flagged["explanation"]["kind"]) == ("accept", "attack")
    assert flagged["overrides"][0]["note"] == "Seen in person"
    assert bool(accepted["erased"]) == (name == "log-2")
