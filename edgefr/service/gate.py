"""Everything that one service owns: its verifier, its camera, its threads and what it holds between requests."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Literal, TypeVar

from edgefr.core.errors import CameraError, InputError
from edgefr.core.reference import Reference
from edgefr.core.results import Timings, stopwatch
from edgefr.engine.self_check import sample_frame
from edgefr.media.camera import Camera
from edgefr.media.frames import Frame, as_camera_frame, decoded_frame
from edgefr.media.images import decode_image
from edgefr.service import limits
from edgefr.service.metrics import Metrics
from edgefr.service.references import References
from edgefr.service.transactions import ServedTransaction, Source, State, Transactions
from edgefr.verifier import Verifier

T = TypeVar("T")
Job = Literal["frames", "photos", "explanations", "camera"]

# Threads for each kind of work, so that none waits behind another. One photo at a time bounds the memory of large ones.
_WORKERS: dict[Job, int] = {"frames": 4, "photos": 1, "explanations": 1, "camera": 1}
_HOUSEKEEPING_SECONDS = 0.5
# Of browsers' and uploaded frames: 4:3 and 16:9, each way up. Frames of the same proportions share a plan.
_USUAL_SIZES: tuple[tuple[int, int], ...] = ((640, 480), (480, 640), (1920, 1080), (1080, 1920))


class Gate:
    def __init__(self, verifier: Verifier, camera: Camera | None) -> None:
        log = verifier.log
        assert log is not None
        self.verifier, self.camera, self.log = verifier, camera, log
        self.metrics, self.references = Metrics(), References()
        self.transactions = Transactions(self.metrics)
        self._workers = {name: ThreadPoolExecutor(count, f"edgefr {name}") for name, count in _WORKERS.items()}
        verifier.on_explanation(self.metrics.explanation)
        self.metrics.watch("open_transactions", "Transactions with no decision", lambda: len(self.transactions.open()))
        self.metrics.watch("healthy", "1 if /healthz answers 200", lambda: not self.problems())
        self._warm_up()
        self._closed = threading.Event()
        self._housekeeper = threading.Thread(target=self._keep_house, name="edgefr housekeeping", daemon=True)
        self._housekeeper.start()

    def _warm_up(self) -> None:
        """Loads what a first traveller would otherwise wait for."""
        sizes = _USUAL_SIZES
        if self.camera is not None:
            with suppress(CameraError):  # `problems` reports it
                frame = as_camera_frame(self.camera.read(), self.verifier.settings.camera)
                sizes = ((frame.width, frame.height),)
        self.verifier.warm_up(sizes)

    async def run(self, job: Job, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._workers[job], work, *arguments)

    def begin(self, reference: Reference, source: Source, **options: Any) -> State:
        if source == "camera" and self.camera is None:
            raise InputError("the service has no camera: start it with --camera, or use the source browser or upload")
        if source == "browser" and self.camera is not None:
            raise InputError("the traveller's page shows the service's own camera: use the source camera")
        served = self.transactions.add(self.verifier.transaction(reference, **options), source)
        state = served.state
        if source == "camera" and self.camera is not None:
            frames = (as_camera_frame(frame, self.verifier.settings.camera) for frame in self.camera)
            self._workers["camera"].submit(served.follow, frames)
        return state

    def push(self, served: ServedTransaction, data: bytes, timestamp: float | None = None) -> State:
        timings: Timings = {}
        with stopwatch(timings, "decode"):
            frame = decoded_frame(decode_image(data, "the frame", limits.FRAME_PIXELS), self.verifier.settings.camera)
        self.metrics.stages(timings)
        return served.push(frame, timestamp)

    def problems(self) -> list[str]:
        broken = {
            "camera": self.camera is not None and self.camera.peek() is None,
            "log": self.log.unlogged > 0,
            "device": not self.verifier.healthy,
        }
        return [name for name, found in broken.items() if found]

    def _keep_house(self) -> None:
        while not self._closed.wait(_HOUSEKEEPING_SECONDS):
            try:
                self.references.expire()
                self.log.maintain()
                for served in self.transactions.open():
                    served.end_if_abandoned()
                if not self.verifier.healthy:  # no traveller is sent to a gate that says it is broken
                    self.verifier.analyze(Frame(sample_frame()))
            except Exception as error:  # this thread has to outlive any fault
                logging.getLogger("edgefr").debug("housekeeping failed: %s", error)

    def interrupt(self) -> None:
        for served in self.transactions.open():
            served.end(("interrupted", "the service is stopping"))

    def close(self) -> None:
        self._closed.set()
        self._housekeeper.join()
        self.interrupt()
        if self.camera is not None:
            self.camera.close()
        for workers in self._workers.values():
            workers.shutdown()
        self.verifier.close()
