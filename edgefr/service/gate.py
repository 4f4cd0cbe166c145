"""Everything that one service owns: its verifier, its camera, its threads and what it holds between requests."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Literal, TypeVar

import numpy as np

from edgefr.core.bands import Bands
from edgefr.core.errors import CameraError, InputError
from edgefr.core.reference import Reference
from edgefr.core.results import Timings, stopwatch
from edgefr.engine.self_check import probe_frame
from edgefr.explain.masking import explain_attack
from edgefr.media.camera import Camera
from edgefr.media.images import decode_image
from edgefr.service import limits
from edgefr.service.metrics import Metrics
from edgefr.service.references import References
from edgefr.service.transactions import Held, Source, State, Transactions
from edgefr.verifier import Verifier

T = TypeVar("T")
Lane = Literal["frames", "photos", "explanations", "camera"]

# Threads for each kind of work, so that none waits behind another. One photo at a time bounds the memory of large ones.
_LANES: dict[Lane, int] = {"frames": 4, "photos": 1, "explanations": 1, "camera": 1}
_TENDING_SECONDS = 0.5
# Of browsers' and uploaded frames: 4:3 and 16:9, each way up. Frames of the same proportions share a plan.
_USUAL_SHAPES: tuple[tuple[int, ...], ...] = ((480, 640, 3), (640, 480, 3), (1080, 1920, 3), (1920, 1080, 3))


class Gate:
    def __init__(self, verifier: Verifier, camera: Camera | None) -> None:
        log = verifier.conclusions.log
        assert log is not None
        self.verifier, self.camera, self.log = verifier, camera, log
        self.metrics, self.references = Metrics(), References()
        self.transactions = Transactions(self.metrics)
        self._lanes = {name: ThreadPoolExecutor(count, f"edgefr {name}") for name, count in _LANES.items()}
        verifier.conclusions.explanations.listeners.append(self.metrics.explanation)
        self.metrics.watch("open_transactions", "Transactions with no decision", lambda: len(self.transactions.open()))
        self.metrics.watch("healthy", "1 if /healthz answers 200", lambda: not self.problems())
        self._warm_up()
        self._closed = threading.Event()
        self._tender = threading.Thread(target=self._tend, name="edgefr tending", daemon=True)
        self._tender.start()

    def _warm_up(self) -> None:
        """Loads what a first traveller would otherwise wait for."""
        shapes = _USUAL_SHAPES
        if self.camera is not None:
            with suppress(CameraError):  # `problems` reports it
                shapes = (self.camera.read().shape,)
        for shape in shapes:  # each shape has a plan of its own, which a GPU makes whether or not there is a face
            self.verifier.analyze(np.zeros(shape, np.uint8))
        frame = self.verifier.analyze(probe_frame())
        if frame.crop is not None:
            reference, hurry = self.verifier.enroll(probe_frame()), threading.Event()
            hurry.set()
            explain_attack(self.verifier.pipeline.yielding(hurry), reference, frame, Bands())
            self.verifier.explain(reference, reference, background=True)

    async def run(self, lane: Lane, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._lanes[lane], work, *arguments)

    def begin(self, reference: Reference, source: Source, **options: Any) -> State:
        if source == "camera" and self.camera is None:
            raise InputError("the service has no camera: start it with --camera, or use the source browser or upload")
        if source == "browser" and self.camera is not None:
            raise InputError("the traveller's page shows the service's own camera: use the source camera")
        held = self.transactions.add(self.verifier.transaction(reference, **options), source)
        state = held.state
        if source == "camera" and self.camera is not None:
            self._lanes["camera"].submit(held.follow, self.camera)
        return state

    def push(self, held: Held, data: bytes, timestamp: float | None = None) -> State:
        timings: Timings = {}
        with stopwatch(timings, "decode"):
            frame = decode_image(data, "the frame", limits.FRAME_PIXELS)
        self.metrics.stages(timings)
        return held.push(frame, timestamp)

    def problems(self) -> list[str]:
        broken = {
            "camera": self.camera is not None and self.camera.peek() is None,
            "log": self.log.unlogged > 0,
            "device": self.verifier.pipeline.failing.is_set(),
        }
        return [name for name, found in broken.items() if found]

    def _tend(self) -> None:
        while not self._closed.wait(_TENDING_SECONDS):
            try:
                self.references.expire()
                self.log.tend()
                for held in self.transactions.open():
                    held.end_if_abandoned()
                if self.verifier.pipeline.failing.is_set():  # no traveller is sent to a gate that says it is broken
                    self.verifier.analyze(probe_frame())
            except Exception as error:  # this thread has to outlive any fault
                logging.getLogger("edgefr").debug("tending failed: %s", error)

    def interrupt(self) -> None:
        for held in self.transactions.open():
            held.end(("interrupted", "the service is stopping"))

    def close(self) -> None:
        self._closed.set()
        self._tender.join()
        self.interrupt()
        if self.camera is not None:
            self.camera.close()
        for lane in self._lanes.values():
            lane.shutdown()
        self.verifier.close()
