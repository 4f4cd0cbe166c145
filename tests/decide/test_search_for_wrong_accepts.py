"""Draws whole transactions at random, and asks an oracle about each accept.

The oracle knows nothing of the rules. It has seen each frame alone, through `analyze` and `pad`.
"""

import itertools
import random
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import pytest

import edgefr
import toys
from edgefr.media.images import load_image
from edgefr.media.sources import read_video

INTERVAL = 1 / 32
KINDS = ("live", "print", "stranger", "crowded", "poor", "empty")


class Shot(NamedTuple):
    picture: np.ndarray
    good_face: bool
    crowded: bool
    passes_alone: bool


class World:
    """A verifier, its holder as a reference and in a gallery, and frames of each kind."""

    def __init__(self, verifier, photo, pictures, folder):
        self.verifier, self.reference = verifier, verifier.enroll(photo)
        self.gallery = edgefr.Gallery(folder)
        self.gallery.add("holder", self.reference)
        self.shots = {kind: [self._seen_alone(picture) for picture in pictures[kind]] for kind in KINDS}

    def _seen_alone(self, picture):
        found = self.verifier.analyze(picture)
        if found.face is None:
            return Shot(picture, False, False, False)
        good, crowded = not found.quality.problems, found.quality.crowded
        matches = found.embedding @ self.reference.embedding >= self.verifier.pack.match_threshold
        return Shot(picture, good, crowded, good and matches and not crowded and not self.verifier.pad(picture).attack)


def may_open(history):
    """Whether the latest run holds three frames that pass alone, the last within a second. `history` has times."""
    passing, last_face = [], None
    for number, (seconds, shot) in enumerate(history):
        if shot.crowded:
            passing = []
        elif shot.good_face:
            if last_face is not None:
                next_frame = number == last_face[0] + 1
                if seconds - last_face[1] > (3 if next_frame else 1):
                    passing = []
            last_face = number, seconds
            if shot.passes_alone:
                passing.append(seconds)
    return len(passing) >= 3 and history[-1][0] - passing[-1] <= 1


def play(world, searching, draw):
    """Shows one transaction bursts of frames that it has not seen, with pauses, until it decides or is finished."""
    transaction = world.verifier.transaction(
        world.gallery if searching else world.reference, deadline=600, explain="never"
    )
    unseen = {kind: draw.sample(shots, len(shots)) for kind, shots in world.shots.items()}
    history, now = [], 0.0
    for _ in range(draw.randint(1, 8)):
        if draw.random() < 0.25:
            now += draw.choice([0.5, 1.25, 3.5, 120])
        (kind,) = draw.choices(KINDS, weights=[5, 3, 2, 2, 1, 1])
        for _ in range(min(draw.choice([1, 1, 2, 2, 3, 4, 15]), len(unseen[kind]))):
            now += INTERVAL
            history.append((now, shot := unseen[kind].pop()))
            if decision := transaction.push(shot.picture, now, recorded=True).decision:
                return decision, history
    return transaction.finish(), history


def search(world, transactions):
    outcomes = Counter()
    for seed in range(transactions):
        searching = seed % 2 == 1
        decision, history = play(world, searching, random.Random(seed))
        outcomes[decision.outcome.value, searching] += 1
        assert not decision.accepted or may_open(history), f"a wrong accept, with the seed {seed}"
        assert (decision.subject == "holder") == (decision.accepted and searching)
    return outcomes


def assert_all_outcomes_were_met(outcomes):
    for outcome in ("accept", "refer", "reject", "retry"):
        assert outcomes[outcome, True] and outcomes[outcome, False], outcomes


def blurred(pictures):
    return [cv2.GaussianBlur(picture, (0, 0), 9) for picture in pictures]


@pytest.fixture(scope="module")
def toy_world(toy_pack, tmp_path_factory):
    """Its prints match a little less than the holder, and only the slow model sees through them."""
    folder = tmp_path_factory.mktemp("world")
    seeds = itertools.count(1)

    def frames(**look):
        return [toys.frame(seed=next(seeds), **look) for _ in range(24)]

    prints = zip(frames(attack="subtle"), frames(attack="subtle", person=2), strict=True)
    pictures = {
        "live": frames(),
        "print": [cv2.addWeighted(holder, 0.85, stranger, 0.15, 0) for holder, stranger in prints],
        "stranger": frames(person=2),
        "crowded": frames(centres=[(160, 240), (480, 240)]),
        "poor": [toys.masked(picture) for picture in frames()],
        "empty": frames(centres=[]),
    }
    verifier = toys.with_slow_pad(toy_pack, toys.write_slow_pad(folder / "slow"), device="cpu")
    return World(verifier, toys.frame(), pictures, folder / "gallery")


@pytest.fixture(scope="module")
def real_world(models, backbone, data, tmp_path_factory):
    """Its prints are those of the holder that the quick model likes best. The live frames match better still.

    Shuffled frames of several rooms show no presence, and that check would hide a fault in the others.
    """
    standard = edgefr.Verifier("cpu", models=models, settings=edgefr.Settings(decision={"presence": False}))
    live, stranger = (
        [frame for frame, _ in read_video(data / "clips" / f"{name}_live.avi")] for name in ("0004", "0006")
    )
    prints = [load_image(path) for path in sorted((data / "nuaa" / "attack").glob("0004_*"))]
    prints.sort(key=lambda picture: standard.analyze(picture).attack_score or 1)
    noise = np.random.default_rng(0).integers(100, 140, (24, 480, 640, 1), np.uint8)
    pictures = {
        "live": live[1:],
        "print": prints[:16],
        "stranger": stranger,
        "crowded": [np.hstack([one[:, 160:480], other[:, 160:480]]) for one, other in zip(live, stranger, strict=True)],
        "poor": blurred(live),
        "empty": list(noise.repeat(3, axis=3)),
    }
    return World(standard, live[0], pictures, tmp_path_factory.mktemp("gallery"))


@pytest.fixture(params=["toy_world", "real_world"])
def world(request):
    return request.getfixturevalue(request.param)


def test_each_kind_of_frame_is_what_its_name_says(world):
    def share(kind, field):
        return np.mean([getattr(shot, field) for shot in world.shots[kind]])

    assert min(share("live", "passes_alone"), share("print", "good_face"), share("crowded", "crowded")) > 0.7
    assert max(share(kind, "passes_alone") for kind in KINDS[1:]) < 0.2
    assert share("poor", "good_face") == share("empty", "good_face") == 0


def test_no_accept_without_three_frames_of_the_latest_run_that_pass_alone(world):
    assert_all_outcomes_were_met(search(world, 600 if world.verifier.pack.name.startswith("toy") else 200))


def test_the_search_finds_the_wrong_accept_of_a_score_that_is_lent(world, monkeypatch):
    """Release 0.3.0 ran the slow model on the frame that matched best, and gave its score to all the others."""
    from edgefr.decide.frame_list import FrameList

    add, likest = FrameList.add, {}

    def lending(frames, moment, picture):
        if (own := picture.analysis).face is not None:
            best = max(likest.get(frames, own), own, key=lambda found: found.embedding @ world.reference.embedding)
            likest[frames] = best
            picture = picture._replace(analysis=replace(own, pad_crops=(*own.pad_crops[:-1], best.pad_crops[-1])))
        return add(frames, moment, picture)

    monkeypatch.setattr(FrameList, "add", lending)
    with pytest.raises(AssertionError, match="a wrong accept"):
        search(world, 150)
