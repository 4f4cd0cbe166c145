"""Time and peak memory of whole commands, on a usual input and on ten times as much."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

import cv2

from bench.processes import Command
from edgefr.media.images import load_image
from edgefr.tools.demo import HOLDER, STRANGER, simulated_camera


def _photo(folder: Path, times: int) -> list[object]:
    side = round((12e6 * min(times, 9.9)) ** 0.5)
    cv2.imwrite(str(path := folder / "photo.jpg"), cv2.resize(load_image(HOLDER), (side, side)))
    return ["compare", path, HOLDER]


def _video(folder: Path, times: int) -> list[object]:
    writer = cv2.VideoWriter(str(path := folder / "video.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (640, 480))
    for frame in list(simulated_camera(HOLDER)) * 10 * times:
        writer.write(frame)
    writer.release()
    return ["pad", path]


def _pairs(folder: Path, times: int) -> list[object]:
    rows = f"{HOLDER},{HOLDER},1\n{HOLDER},{STRANGER},0\n" * 3000 * times
    (path := folder / "pairs.csv").write_text(f"first,second,same\n{rows}")
    return ["eval", "pairs", path]


def main() -> None:
    print("| Command | Usual | Ten times as much |\n|---|--:|--:|")
    for work, make in (
        ("`compare`, a 12 MP photo", _photo),
        ("`pad`, 300 frames", _video),
        ("`eval pairs`, 6,000 rows of two photos", _pairs),
    ):
        cells = []
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                command, start = Command("edgefr", *make(Path(folder), times)), time.perf_counter()
                peak = command.peak()
                cells.append(f"{time.perf_counter() - start:.1f} s, {peak:.0f} MB")
        print(f"| {work} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
