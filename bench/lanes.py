"""Several lanes of one `edgefr serve`, each fed frames without a pause. It fails if a lane loses frames.

Each traveller first shows a face too dark to count, whose frames still run every stage, and is then decided.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from bench.processes import Service
from edgefr.media.images import encode_image
from edgefr.tools.demo import HOLDER, STRANGER, simulated_camera

_FLAGGED_EVERY = 10  # travellers, whose explanations then run in the gaps
_KEPT_SHARE = 0.97  # of the frames, that a lane must get through


def _processor_seconds(service: Service) -> float:
    fields = Path(f"/proc/{service.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _run_lane(
    service: Service, frames: dict[bool, list[bytes]], args: argparse.Namespace, index: int
) -> tuple[list[float], Counter]:
    """Returns each frame's milliseconds, and the outcomes. As with a camera, a frame that is passed is lost."""
    client = service.with_new_connection()
    references = [
        client.ask("POST", "/v1/references", reference=photo.read_bytes())["id"] for photo in (HOLDER, STRANGER)
    ]
    start = args.start + index / args.lanes / args.fps
    spent, outcomes, path, slot = [], Counter(), None, 0
    while slot < args.seconds * args.fps:
        if path is None:
            reference = references[(outcomes.total() + 3 * index) % _FLAGGED_EVERY == _FLAGGED_EVERY - 1]
            name = client.ask("POST", "/v1/transactions", reference_id=reference, lane=f"lane{index}")["id"]
            # Lanes differ a little, so that their decisions drift in and out of step.
            path, usable_from = f"/v1/transactions/{name}/frames", slot + args.approach * args.fps + 2 * index
        time.sleep(max(0, start + slot / args.fps - time.perf_counter()))
        sent = time.perf_counter()
        clip = frames[slot >= usable_from]
        if decision := client.ask("POST", path, clip[slot % len(clip)])["decision"]:
            outcomes[decision["outcome"]], path = outcomes[decision["outcome"]] + 1, None
        spent.append(1000 * (time.perf_counter() - sent))
        slot = max(slot + 1, int((time.perf_counter() - start) * args.fps))
    return spent, outcomes


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.lanes", description=__doc__)
    parser.add_argument("--lanes", type=int, default=4)
    parser.add_argument("--fps", type=float, default=15)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--approach", type=float, default=3, help="seconds before each traveller's face counts")
    parser.add_argument("--pack", default="standard")
    args = parser.parse_args()
    clip = list(simulated_camera(HOLDER))
    frames = {
        usable: [encode_image(item if usable else item >> 3, "JPEG") for item in clip] for usable in (False, True)
    }
    with tempfile.TemporaryDirectory() as folder:
        (settings := Path(folder, "lanes.toml")).write_text("".join(f"[lanes.lane{n}]\n" for n in range(args.lanes)))
        options = ["--pack", args.pack, "--settings", str(settings)]
        with Service(options, Path(folder)) as service, ThreadPoolExecutor(args.lanes) as pool:
            service.ask("GET", "/healthz")
            args.start = time.perf_counter() + 1  # by when the references are enrolled
            before = _processor_seconds(service)
            lanes = list(pool.map(partial(_run_lane, service, frames, args), range(args.lanes)))
            used = _processor_seconds(service) - before
    print(f"the service took {1000 * used / sum(len(spent) for spent, _ in lanes):.1f} ms of a core for each frame")
    for index, (spent, outcomes) in enumerate(lanes):
        median, worst = np.percentile(spent, [50, 99])
        rate = len(spent) / args.seconds
        print(f"lane {index}: {rate:.1f} fps; a frame takes {median:.0f} ms, p99 {worst:.0f} ms; {dict(outcomes)}")
    return int(
        any(len(spent) < _KEPT_SHARE * args.seconds * args.fps or outcomes["error"] for spent, outcomes in lanes)
    )


if __name__ == "__main__":
    sys.exit(main())
