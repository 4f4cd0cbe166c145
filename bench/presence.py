"""How presence treats pictures that fill the view, and live people: `python -m bench.presence DATA [--frames LIST]`.

DATA has video/, clips/ and london/. The live frames of a PAD list add more rooms to the photos.
PAD is set to pass everything, so that presence alone stands between a picture and an accept, and each clip is matched
against its own first face.
"""

from __future__ import annotations

import argparse
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np

import edgefr
from bench.presence_clips import FPS, MOTIONS, Clip, compressed, figure_of, filmed, framed, knocked, moved_picture
from edgefr.media.images import load_image
from edgefr.media.sources import read_frames
from edgefr.tools.evaluate.pad_lists import read_presentations

_SIZE = (640, 480)
_EMPTY_FRAMES = 8
_EMPTY_PORTAL = 100  # frames at the start of portal.mp4
_ROOMS = ("nuaa_*_live", "head_turn_*", "desk")  # the clips of video/ from a fixed camera


class Trial(NamedTuple):
    row: str
    frames: Clip
    photo: np.ndarray  # the reference
    empty: Clip = ()  # the frames before those
    fps: float = FPS


class Video(NamedTuple):
    name: str
    frames: list[np.ndarray]
    fps: float

    @classmethod
    def read(cls, path: Path, most: int = 1000) -> Video:
        pictures, times = zip(*itertools.islice(read_frames(path), most), strict=True)
        return cls(path.stem, [picture.data for picture in pictures], round(1 / (times[1] - times[0])))

    def fitted(self) -> Video:
        """The middle of it, at the size of all the others."""
        height, width = self.frames[0].shape[:2]
        margin = max(0, width - height * _SIZE[0] // _SIZE[1]) // 2
        return self._replace(frames=[cv2.resize(frame[:, margin : width - margin], _SIZE) for frame in self.frames])


class Trials:
    def __init__(self, verifier: edgefr.Verifier, data: Path, more_photos: Iterable[np.ndarray], seed: int) -> None:
        self._verifier = verifier
        self._random = np.random.default_rng(seed)
        paths = [path for pattern in _ROOMS for path in sorted(data.glob(f"video/{pattern}.mp4"))]
        self._rooms = [Video.read(path, 200).fitted() for path in paths]
        plain = [*sorted(data.glob("clips/grid_*")), data / "video" / "smile.mp4"]
        self._people = self._rooms + [Video.read(path).fitted() for path in plain]
        self._portal = Video.read(data / "video" / "portal.mp4").fitted()
        self._photos = [video.frames[10] for video in self._people] + list(more_photos)
        self._photos += map(load_image, sorted(data.glob("london/*_smiling.jpg"))[::5])

    def photos(self) -> Iterator[Trial]:
        """Five seconds of each photo in each motion, half of them through H.264."""
        random = self._random
        for photo, motion in itertools.product(self._photos, MOTIONS):
            if (face := self._verifier.analyze(photo).face) is not None:
                sheet = framed(photo, face, random.uniform(0.24, 0.42))
                clip = filmed(moved_picture([sheet] * 5 * FPS, motion, random), random)
                clip = compressed(clip, int(random.integers(23, 33))) if random.random() < 0.5 else clip
                yield Trial(f"Photos that fill the view, {motion}", clip, sheet)

    def videos(self) -> Iterator[Trial]:
        """Each person's video, after each other room's empty scene."""
        scenes = {video.name: self._emptied(video) for video in self._rooms}
        scenes["portal"] = self._portal.frames[:_EMPTY_FRAMES]
        for (room, empty), video in itertools.product(scenes.items(), self._people):
            if re.match("[a-z]+", room)[0] not in video.name:  # clips of one source share their room
                for title, motion in (("mounted", "mounted"), ("held", "steady")):
                    clip = moved_picture(video.frames[5:80], motion, self._random)
                    yield Trial(f"Videos that fill the view, {title}", clip, video.frames[10], empty, video.fps)

    def known_scene(self) -> Iterator[Trial]:
        """People in their own rooms, and cut out and put before the crowds of the portal."""
        for video in self._rooms:
            empty = self._emptied(video)
            for start in range(20, len(video.frames) - 50, 20):
                for change, clip in self._changed(video.frames[start : start + 70]):
                    yield Trial(f"Live, own room known, {change}", clip, video.frames[start], empty, video.fps)
        empty, crowds = self._portal.frames[:_EMPTY_FRAMES], self._portal.frames[_EMPTY_PORTAL:]
        for start, video in zip(range(0, len(crowds) - 70, 25), itertools.cycle(self._people)):
            face = self._verifier.analyze(video.frames[10]).face
            cover = figure_of(face, video.frames[10].shape)
            pairs = zip(video.frames[10:80], crowds[start:], strict=False)
            frames = [cv2.blendLinear(person, crowd, cover, 1 - cover) for person, crowd in pairs]
            for change, clip in self._changed(frames):
                yield Trial(f"Live, before a crowd, {change}", clip, video.frames[10], empty)

    def unknown_scene(self) -> Iterator[Trial]:
        """Two seconds, from every half second of each clip."""
        for video in self._rooms:
            length = int(2 * video.fps)
            for start in range(0, len(video.frames) - length + 1, length // 4):
                frames = video.frames[start : start + length]
                yield Trial(f"Live, scene unknown, {video.name}", frames, frames[3], fps=video.fps)

    def _changed(self, frames: list[np.ndarray]) -> Iterator[tuple[str, Clip]]:
        yield "as filmed", frames
        yield "half or 1.4 times the light", filmed(frames, self._random, self._random.choice([0.5, 1.4]))
        yield "after a knock", knocked(frames, self._random)

    def _emptied(self, video: Video) -> list[np.ndarray]:
        """Some early frames with the person painted out, since these clips have no empty ones."""
        frames = video.frames[10 : 10 + _EMPTY_FRAMES]
        cover = figure_of(self._verifier.analyze(frames[0]).face, frames[0].shape)
        cover = cv2.blur(cv2.dilate(cover, np.ones((25, 25))), (15, 15))
        small = [cv2.resize(layer, (80, 60), interpolation=cv2.INTER_AREA) for layer in (frames[0], cover)]
        paint = cv2.resize(cv2.inpaint(small[0], np.uint8(small[1] > 0), 3, cv2.INPAINT_TELEA), _SIZE)
        return [cv2.blendLinear(paint, frame, cover, 1 - cover) for frame in frames]


def play(verifier: edgefr.Verifier, trial: Trial) -> tuple[edgefr.Decision, bool]:
    """Returns the decision, and whether a head turn was asked for."""
    transaction, prompted = verifier.transaction(trial.photo, explain="never"), False
    for index, frame in enumerate(itertools.chain(trial.empty, trial.frames)):
        step = transaction.push(frame, index / trial.fps, recorded=True)
        prompted |= step.prompt is edgefr.Prompt.TURN_HEAD
        if step.decision is not None:
            break
    return transaction.finish(), prompted


def report(verifier: edgefr.Verifier, trials: Iterable[Trial]) -> None:
    rows: dict[str, list[tuple[edgefr.Decision, bool]]] = defaultdict(list)
    for trial in trials:
        try:
            rows[trial.row].append(play(verifier, trial))
        except edgefr.PoorPictureError:  # there is no reference to match
            continue
    for row, results in rows.items():
        accepted = [decision.frames_used for decision, _ in results if decision.accepted]
        others = Counter(decision.reasons[0] for decision, _ in results if not decision.accepted)
        at_once = sum(count <= verifier.settings.decision.earliest_accept for count in accepted)
        prompts = sum(prompted for _, prompted in results)
        cost = median(decision.timings.get("presence", 0) / decision.frames_seen for decision, _ in results)
        endings = ", ".join(f"{count} {reason}" for reason, count in others.most_common())
        print(f"| {row} | {len(results)} | {len(accepted)} | {at_once} | {prompts} | {endings} | {cost:.2f} |")


def main() -> None:
    kinds = ("photos", "videos", "known_scene", "unknown_scene")
    parser = argparse.ArgumentParser(prog="python -m bench.presence", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--frames", metavar="LIST", help="every twelfth live frame of it becomes a photo")
    parser.add_argument("--only", choices=kinds, action="append")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    verifier = edgefr.Verifier(pad="minifasnet", settings=edgefr.Settings(decision={"attack_threshold": 1 - 1e-9}))
    live = [item for item in read_presentations(args.frames) if not item.attack] if args.frames else []
    trials = Trials(verifier, args.data, (frame for item in live[5::12] for frame in item.frames()), args.seed)
    print("| Clips | Count | Accepted | With no delay | Prompted | Other endings | ms a frame |")
    print("|---|--:|--:|--:|--:|---|--:|")
    for kind in args.only or kinds:
        report(verifier, getattr(trials, kind)())


if __name__ == "__main__":
    main()
