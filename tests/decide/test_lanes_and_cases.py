"""A lane's own settings, and what an officer is shown of a transaction."""

import pickle

import numpy as np
import pytest

import edgefr
from toys import frame, frames

LANES = """
[decision]
earliest_accept = 6
[lanes.north]
[lanes.narrow]
zone.box = [0, 0, 0.3, 1]
camera.source = "rtsp://gate:s3cr3t@camera.invalid/feed"
[lanes.strict.decision]
match_threshold = 0.999999
"""


def test_each_lane_decides_by_its_own_settings_and_logs_them(toy_pack, tmp_path):
    (path := tmp_path / "gate.toml").write_text(LANES)
    with edgefr.Verifier("cpu", pack=toy_pack, settings=path, log=tmp_path / "log") as verifier:
        north, narrow, strict = (
            verifier.verify(frame(), frames(), lane=name) for name in ("north", "narrow", "strict")
        )
        assert (north.outcome, north.frames_used, north.lane, narrow.outcome) == ("accept", 6, "north", "retry")
        assert not strict.accepted and strict.match_threshold == strict.explanation.threshold == 0.999999
        logged = verifier.log.entry(strict.id)
        assert (logged["lane"], logged["settings"]["decision"]["match_threshold"]) == ("strict", 0.999999)
        with pytest.raises(edgefr.InputError, match="north, narrow, strict"):
            verifier.transaction(frame(), lane="south")
    settings = verifier.settings
    assert pickle.loads(pickle.dumps(settings)) == settings and hash(settings) and "s3cr3t" not in settings.to_toml()
    path.write_text(settings.to_toml())
    assert dict(edgefr.Settings.load(path).lanes)["strict"] == dict(settings.lanes)["strict"]


@pytest.mark.parametrize(("first", "second"), [(1, 2), (2, 1)])
def test_after_a_change_of_person_each_face_has_its_own_score(toy, first, second):
    transaction = toy.transaction(reference := toy.enroll(frame()))
    decision = [transaction.push(item) for item in frames(3, person=first) + frames(1, person=second)][-1].decision
    assert [person.match_score > 0.6 for person in decision.people] == [first == 1, second == 1]
    for person in decision.people:
        shown = toy.compare(reference, transaction.pictures[person.picture], aligned=True)
        assert shown.score == pytest.approx(person.match_score, abs=0.02)
    stranger = "first" if first == 2 else "second"
    assert decision.explanation.summary.startswith("The person changed")
    assert f"The {stranger} person does not match" in decision.explanation.summary


def test_an_explanation_leads_with_what_drove_the_verdict(toy, toy_pack):
    found = toy.verify(frame(), frames(person=2), where=1).explanation
    against = max(found.bands, key=lambda band: band.delta)
    assert found.summary.startswith("The faces do not match") and len(found.regions) == 1
    assert "differ most" in found.summary and f"({against.low:g} to" in found.summary
    dim = [(item * 0.7).astype(np.uint8) for item in frames(8, person=2)]
    picky = edgefr.Verifier("cpu", pack=toy_pack, settings=edgefr.Settings(quality={"min_brightness": 100}))
    found = picky.verify(frame(), dim + frames(person=2)).explanation
    assert "Poor quality may be the cause: 40% of the frames were too dark" in found.summary


def test_an_attack_is_shown_with_its_surroundings(toy):
    assert toy.verify(frame(), frames(3, attack=True)).explanation.scene.shape[:2] == (240, 320)


def test_a_face_too_dark_or_far_to_be_found_gets_a_prompt_that_helps(toy):
    empty, transaction = frames(3, centres=[]), toy.transaction(frame())
    steps = [transaction.push(*item) for item in ((empty[0], 0), (empty[1], 2), (empty[2] // 9, 2.1))]
    assert [step.prompt.value for step in steps] == ["Look at the camera", "Move closer", "Step into the light"]
