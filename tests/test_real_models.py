"""Both packs on the public clips."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import edgefr
from edgefr.engine.scores import attack_scores, unit
from edgefr.engine.stages import cut_out
from edgefr.media.sources import read_frames


@pytest.fixture(scope="module")
def clips(data):
    names = ("0004_live", "0004_print", "0006_live", "0006_print")
    return {name: [frame.data for frame, _ in read_frames(data / "clips" / f"{name}.avi")] for name in names}


@pytest.fixture(scope="module")
def holder(shipped, data):
    return shipped.enroll(data / "clips" / "0004_reference.jpg")


@pytest.mark.parametrize(
    ("reference", "clip", "outcome", "kind"),
    [
        ("0004", "0004_live.avi", "accept", None),
        ("0004", "0004_print.avi", "refer", "attack"),
        ("0004", "0006_live.avi", "reject", "match"),
        ("0006", "0006_live.avi", "accept", None),
        ("0006", "0006_print.avi", "refer", "attack"),
        ("0006", "grid_bbaf2n.mpg", "reject", "match"),
    ],
)
def test_the_main_job(shipped, data, reference, clip, outcome, kind):
    decision = shipped.verify(data / "clips" / f"{reference}_reference.jpg", data / "clips" / clip)
    assert (decision.outcome, decision.explanation and decision.explanation.kind) == (outcome, kind)


def test_no_mix_of_a_print_and_a_live_stranger_is_accepted(shipped, holder, clips):
    random, pool = np.random.default_rng(0), clips["0004_print"] + clips["0006_live"]
    mixes = [pool[:count] + pool[30:] for count in range(8)] + [pool[30 : 30 + count] + pool[:30] for count in range(8)]
    mixes += [[pool[index] for index in random.permutation(60)[: random.integers(3, 30)]] for _ in range(30)]
    mixes.append(
        [np.hstack([left[:, 120:520], right[:, 120:520]]) for left, right in zip(pool, pool[30:], strict=False)]
    )
    assert {shipped.verify(holder, mix, explain="never").outcome for mix in mixes} <= {"refer", "reject", "retry"}


def test_a_print_with_a_live_look_alike_passes_both_means_and_is_still_referred(shipped, holder, clips, monkeypatch):
    """The reference and threshold are set so that the stranger just fails, and no change of person shows."""
    strangers, printed = clips["0006_live"][3:11], clips["0004_print"][0]
    embeddings = np.array([shipped.analyze(frame).embedding for frame in (printed, *strangers)])
    holder = replace(holder, embedding=unit(embeddings[0] - 0.4 * embeddings[1:].mean(axis=0)))
    threshold = float((embeddings[1:] @ holder.embedding).max()) + 0.001
    monkeypatch.setattr(type(shipped.pack), "match_threshold", threshold)
    decision = shipped.verify(holder, [strangers[0], printed, *strangers[1:]], explain="never")
    assert (decision.outcome, decision.reasons) == ("refer", ("too_few_passing_frames",))
    assert decision.match_score >= decision.match_threshold and decision.attack_score < decision.attack_threshold


def test_the_holder_beside_another_face_is_not_accepted(shipped, holder, clips):
    pairs = zip(clips["0004_live"], clips["0006_live"], strict=True)
    assert not shipped.verify(holder, [np.hstack(pair) for pair in pairs], explain="never").accepted


def test_webcam_frames_pass_the_quality_limits(shipped, clips):
    """Only the first frames of one clip are burnt out, and only a print held up to the lens is too close."""
    allowed = {"0006_live": {"overexposed"}, "0006_print": {"too_close"}}
    for name, frames in clips.items():
        problems = [found for frame in frames[::3] if (found := shipped.analyze(frame).quality.problems)]
        assert len(problems) <= 1 and set().union(*problems) <= allowed.get(name, set())


@pytest.mark.parametrize(
    "spoil", [lambda frame: cv2.GaussianBlur(frame, (0, 0), 5), lambda frame: cv2.blur(frame, (25, 1))]
)
def test_a_blurred_live_face_gets_a_prompt_and_is_no_attack(shipped, holder, clips, spoil):
    steps = []
    decision = shipped.verify(holder, map(spoil, clips["0004_live"][:14]), on_step=steps.append)
    assert (decision.outcome, steps[0].prompt) == ("retry", edgefr.Prompt.HOLD_STILL)


@pytest.mark.parametrize("name", ["0004_live", "0004_print", "0006_live", "0006_print"])
def test_the_pad_verdict_holds_when_the_box_grows_or_jitters(shipped, clips, name):
    frames, pipeline = clips[name][::6], shipped.pipeline
    boxes = [np.array(pipeline.locate(frame).box) for frame in frames]
    for change in ([-3, -3, 6, 6], [3, 3, -6, -6], [4, -3, 0, 0], [-4, 3, 2, -2]):
        scores = []
        for model in shipped.pack.pad:
            crops = [
                cut_out(frame, box + change, model.manifest.input) for frame, box in zip(frames, boxes, strict=True)
            ]
            scores.append(attack_scores(model, pipeline.run_crops(model, crops)))
        assert (np.mean(scores) >= shipped.pack.attack_threshold) == name.endswith("print")


@pytest.mark.parametrize("backend", ["onnxruntime", "numpy"])
def test_lmfd_edge_on_subjects_that_it_has_not_seen(models, data, clips, backend):
    verifier = edgefr.Verifier("cpu", backend=backend, models=models, pad="lmfd-edge")
    holder = data / "clips" / "0004_reference.jpg"
    assert verifier.pack.pad[0].folders[0].joinpath("model.onnx").stat().st_size <= 5e6
    assert verifier.verify(holder, clips["0004_live"]).accepted
    decision = verifier.verify(holder, clips["0004_print"])
    assert decision.reasons == ("suspected_attack",) and np.mean(decision.explanation.pixel_map) > 0.5


def test_the_map_lies_on_a_real_print_and_not_on_the_room(standard, data):
    decision = standard.verify(data / "clips" / "0004_reference.jpg", data / "video" / "nuaa_0004_print_still.mp4")
    suspicion = np.array(decision.explanation.pixel_map)
    assert suspicion[5:9, 5:9].mean() > 0.5 > 2 * suspicion[:, [0, -1]].mean()
