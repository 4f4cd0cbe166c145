"""Everything that one service owns: its verifier, its lanes, its threads and what it holds between requests."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from edgefr.audit.hash_chain import time_text
from edgefr.audit.records import PRIVATE_FIELDS
from edgefr.core.chores import Chores
from edgefr.core.errors import InputError, LogError
from edgefr.core.settings import DEFAULT_LANE
from edgefr.decide.decision import Decision
from edgefr.decide.transaction import Transaction
from edgefr.media.frames import Frame
from edgefr.service.events import Event, Events
from edgefr.service.galleries import Galleries
from edgefr.service.held_pictures import HeldPictures, Pictures
from edgefr.service.journal import JOURNAL
from edgefr.service.lane_camera import CameraLike, LaneCamera
from edgefr.service.lanes import ServedLane
from edgefr.service.limits import Refusal
from edgefr.service.metrics import Metrics
from edgefr.service.officers import Officers
from edgefr.service.references import References
from edgefr.service.transactions import ServedTransaction, Source, State, Transactions, decision_state
from edgefr.verifier import Verifier

T = TypeVar("T")
Job = Literal["frames", "photos", "explanations", "cameras"]

_HOUSEKEEPING_SECONDS = 0.5
_CAMERA_SECONDS = 5  # for which the start waits for cameras that do not answer
# Of browsers' and uploaded frames: 4:3 and 16:9, each way up. Frames of the same proportions share a plan.
_USUAL_SIZES: tuple[tuple[int, int], ...] = ((640, 480), (480, 640), (1920, 1080), (1080, 1920))


class Gate:
    def __init__(self, verifier: Verifier, camera: CameraLike | None = None, galleries: Path | None = None) -> None:
        """`camera` takes the place of the settings' source, where there is one lane.

        `galleries` is the folder that holds them, by default one in the log's.
        """
        log = verifier.log
        assert log is not None
        self.verifier, self.log, self.officers = verifier, log, Officers(log.chain.path.parent)
        names = list(dict(verifier.settings.lanes)) or [DEFAULT_LANE]
        self.lanes = {name: ServedLane(verifier.lane(name)) for name in names}
        self.metrics, self.references, self.pictures = Metrics(), References(), HeldPictures()
        self.transactions, self.events = Transactions(), Events(log, self._on_logged)
        self.galleries = Galleries(galleries or log.chain.path.parent / "galleries", verifier.key)
        # Threads for each kind of work, so that none waits behind another. One photo at a time bounds their memory.
        counts: dict[Job, int] = {"frames": 3 + len(names), "photos": 1, "explanations": 1, "cameras": len(names)}
        self._workers = {job: ThreadPoolExecutor(count, f"edgefr {job}") for job, count in counts.items()}
        self._log_fault: str | None = None
        self._reported: dict[str, list[str]] = {name: [] for name in names}  # each lane's problems, as last told
        verifier.on_explanation(self.metrics.explanation)
        self.metrics.watch("open_transactions", "Transactions with no decision", lambda: len(self.transactions.open()))
        self.metrics.watch("healthy", "1 if /healthz answers 200", lambda: not any(self.lane_problems().values()))
        self._open_cameras(camera)
        self._closed = threading.Event()
        self._decided = threading.Event()  # wakes the log's watcher for a new decision
        # Apart, since a locked log or gallery makes its users wait.
        chores: dict[str, tuple[Callable[[], object], threading.Event]] = {
            "watching the lanes": (self._keep_house, self._closed),
            "watching the log": (self._watch_log, self._decided),
            "watching the galleries": (self.galleries.sweep, self._closed),
        }
        self._housekeepers = [
            threading.Thread(target=self._repeat, args=(name, *chore), name="edgefr housekeeping", daemon=True)
            for name, chore in chores.items()
        ]
        for thread in self._housekeepers:
            thread.start()

    def _open_cameras(self, given: CameraLike | None) -> None:
        """Opens them side by side, and loads what a first traveller would otherwise wait for."""
        if given is not None and len(self.lanes) > 1:
            raise InputError("with several lanes, name each one's camera.source in the settings, and not --camera")
        sources = {name: lane.settings.camera.source if given is None else given for name, lane in self.lanes.items()}
        named = [str(source) for source in sources.values() if source is not None]
        if len(set(named)) < len(named):
            raise InputError("two lanes have the same camera: give each its own camera.source")
        self.verifier.warm_up()
        for name, lane in self.lanes.items():
            if (source := sources[name]) is not None:
                lane.camera = LaneCamera(source, lane.settings.camera, partial(self._warm_up, name))
            else:
                self.verifier.plan_frames(_USUAL_SIZES, name)
        cameras, end = [lane.camera for lane in self.lanes.values() if lane.camera], time.monotonic() + _CAMERA_SECONDS
        for camera in cameras:
            camera.tried.wait(end - time.monotonic())
        if wrong := [camera.fault for camera in cameras if isinstance(camera.fault, InputError)]:
            for camera in cameras:
                camera.close()
            raise wrong[0]

    def _warm_up(self, lane: str, frame: Frame) -> None:
        self.verifier.plan_frames([(frame.width, frame.height)], lane)

    async def run(self, job: Job, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._workers[job], work, *arguments)

    def lane(self, name: str | None) -> ServedLane:
        """A lane by its name, which may be left out where there is only one."""
        if name is None and len(self.lanes) == 1:
            (name,) = self.lanes
        if name not in self.lanes:
            raise InputError(f"lane: expected one of {', '.join(self.lanes)}, got {name!r}")
        return self.lanes[name]

    def begin(self, transaction: Transaction, source: Source) -> State:
        """Serves a new transaction on its lane. It is called on the event loop, so never twice at once."""
        lane = self.lanes[transaction.lane.name]
        lane.check_source(source)
        if source != "upload" and lane.at_gate and lane.at_gate.transaction:
            raise Refusal(409, f"the gate is busy with the transaction {lane.at_gate.id}")
        self.transactions.add(served := ServedTransaction(transaction, source, self.metrics, self._on_decision))
        state = served.state
        if source != "upload":
            lane.at_gate = served
        if source == "camera" and lane.camera is not None:
            self._workers["cameras"].submit(served.follow, lane.camera.frames())
        return state

    def _on_decision(self, decision: Decision, pictures: Pictures) -> None:
        self.metrics.decision(decision)
        details = " ".join(filter(None, [decision.outcome, ",".join(decision.reasons), decision.error]))
        JOURNAL.info("decision %s lane %s: %s", decision.id, decision.lane, details)
        if decision.outcome.flagged or decision.error is not None:
            self.pictures.hold(decision.id, pictures)
        if "log_fault" in decision.reasons:
            self._log_fault = decision.error
            if self.log.unlogged:  # it has no record, so nothing could ever erase its label
                self.events.add_unlogged("decision", decision_state(decision) | PRIVATE_FIELDS["decision"])
        else:
            self._decided.set()  # reading the log here could hold the answer up

    def _on_logged(self, event: Event) -> None:
        """Carries a review or an erasure to the transaction, and so to its page."""
        if event.name == "decision":
            return
        entry = event.data
        self.pictures.release(entry["id"])
        at_gates = {lane.at_gate.id: lane.at_gate for lane in self.lanes.values() if lane.at_gate}
        if served := at_gates.get(entry["id"]) or self.transactions.find(entry["id"]):
            served.update(entry)
        review = entry.get("review")
        details = f"{review['outcome']} by {review['officer']}" if review else "done"
        JOURNAL.info("%s %s lane %s: %s", event.name, entry["id"], entry["lane"], details)

    def problems(self, lane: ServedLane) -> list[str]:
        """The parts that keep this lane from working."""
        broken = {
            "camera": lane.camera_fails,
            "log": self.log.unlogged > 0 or self._log_fault is not None,
            "device": not self.verifier.healthy,
        }
        return [name for name, found in broken.items() if found]

    def lane_problems(self) -> dict[str, list[str]]:
        return {name: self.problems(lane) for name, lane in self.lanes.items()}

    def _repeat(self, name: str, chore: Callable[[], object], wake: threading.Event) -> None:
        chores = Chores()
        while True:
            wake.wait(_HOUSEKEEPING_SECONDS)
            if self._closed.is_set():
                return
            with chores.doing(name):  # this thread has to outlive any fault
                chore()

    def _keep_house(self) -> None:
        self._report_faults()
        self.references.expire()
        self.pictures.expire()
        for served in self.transactions.open():
            served.end_if_abandoned()
        self.verifier.check_health()  # no traveller is sent to a gate that says it is broken

    def _watch_log(self) -> None:
        self._decided.clear()
        try:
            self.events.catch_up()
            self.log.chain.check_writable()
            self.log.maintain()
            self._log_fault = None
        except LogError as error:
            self._log_fault = str(error)

    def _report_faults(self) -> None:
        for name, problems in self.lane_problems().items():
            if problems != self._reported[name]:
                self._reported[name], event = problems, "fault" if problems else "recovery"
                now = time_text(datetime.now(timezone.utc))
                self.events.add_unlogged(event, {"lane": name, "problems": problems, "time": now})
                known = {"log": self._log_fault, "device": "; ".join(self.verifier.faults)}
                causes = [known.get(part) or part for part in problems]
                JOURNAL.warning("%s lane %s: %s", event, name, ", ".join(causes) or "it works again")

    def interrupt(self) -> None:
        for served in self.transactions.open():
            served.end(("interrupted", "the service is stopping"))
        with suppress(LogError):
            self.events.catch_up()
        self.events.end()

    def close(self) -> None:
        self._closed.set()
        self._decided.set()
        for thread in self._housekeepers:
            thread.join()
        self.interrupt()
        for lane in self.lanes.values():
            if lane.camera is not None:
                lane.camera.close()
        for workers in self._workers.values():
            workers.shutdown()
        self.galleries.close()
        self.verifier.close()
