"""A long run: 100,000 different frames of changing sizes in 2,000 transactions. It fails if anything keeps growing."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np

import edgefr
from bench.processes import Service
from bench.timing import process_status
from bench.transactions import over_http
from edgefr.audit.log import AuditLog
from edgefr.tools.demo import HOLDER, STRANGER, simulated_camera

_GROWTH = {"MB": 15, "handles": 2, "threads": 2}  # allowed, from the second fifth of the run to the last
_SIZES = [(640, 480), (640, 360), (480, 640), (800, 600), (320, 240), (1280, 720), (704, 576), (1920, 1080)]


def _camera(clip: list[np.ndarray], count: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """A face too dark to count, so that each frame runs every stage, and at last 12 good frames."""
    width, height = _SIZES[random.integers(len(_SIZES))] + random.integers(0, 9, 2)
    scale = min(width / 640, height / 480) * 1.25
    move = np.array([[scale, 0, width / 2 - 300 * scale + random.normal()], [0, scale, random.normal()]])
    for index in range(count):
        frame = cv2.warpAffine(
            clip[index % len(clip)], move, (int(width), int(height)), borderMode=cv2.BORDER_REPLICATE
        )
        frame = cv2.add(frame, (index // len(clip),) * 4)  # so that no frame repeats an earlier one
        yield frame if index >= count - 12 else frame >> 3


def _usage(pid: int) -> dict[str, float]:
    handles = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return {"MB": process_status("VmRSS", pid), "handles": handles, "threads": process_status("Threads", pid)}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--transactions", type=int, default=2000)
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--pack", default="standard")
    parser.add_argument("--http", action="store_true", help="through `edgefr serve`, whose process is watched")
    args = parser.parse_args()
    clip, photos = list(simulated_camera(HOLDER)), [HOLDER.read_bytes(), STRANGER.read_bytes()]
    random, outcomes, seen, samples = np.random.default_rng(0), Counter(), 0, []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if args.http:
            service = stack.enter_context(Service(["--pack", args.pack, "--evidence-days", "1"], folder))
        else:
            verifier = stack.enter_context(edgefr.Verifier(pack=args.pack, log=folder / "service log", evidence_days=1))
        for number in range(args.transactions):
            count = -((seen - args.frames) // (args.transactions - number)) + 7  # an accept leaves 7 frames unread
            frames, photo = _camera(clip, max(count, 12), random), photos[number % 4 == 3]
            if args.http:
                encoded = (cv2.imencode(".bmp", frame)[1].tobytes() for frame in frames)
                decision = over_http(service, encoded, reference=photo, deadline=60)
            else:
                decision = verifier.verify(photo, frames, deadline=60).to_dict(wait=False)
            seen, outcomes[decision["outcome"]] = seen + decision["frames_seen"], outcomes[decision["outcome"]] + 1
            samples.append(_usage(service.process.pid if args.http else os.getpid()))
            if (number + 1) % max(1, args.transactions // 10) == 0:
                print(
                    f"{number + 1} transactions, {seen} frames:",
                    *(f"{v:.0f} {k}" for k, v in samples[-1].items()),
                    flush=True,
                )
        records, _, problem = AuditLog(folder / "service log", create=False).chain.verify()
    fifths = np.array_split(np.array([list(sample.values()) for sample in samples]), 5)
    growth = dict(zip(_GROWTH, np.median(fifths[4], 0) - np.median(fifths[1], 0), strict=True))
    print(
        dict(outcomes),
        f"{records} records, {problem or 'intact'}; growth:",
        *(f"{v:+.1f} {k}" for k, v in growth.items()),
    )
    return int(bool(problem or outcomes["error"]) or any(growth[name] > limit for name, limit in _GROWTH.items()))


if __name__ == "__main__":
    sys.exit(main())
