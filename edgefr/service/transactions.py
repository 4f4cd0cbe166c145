"""The transactions that the service holds between requests."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np

from edgefr.audit.log import LogEntry
from edgefr.audit.records import PRIVATE_FIELDS
from edgefr.core.results import Outcome, Prompt, Timings, stopwatch
from edgefr.decide.decision import Decision
from edgefr.decide.transaction import Step, Transaction
from edgefr.media.frames import Frame
from edgefr.service import limits
from edgefr.service.held_pictures import Pictures
from edgefr.service.limits import Refusal
from edgefr.service.metrics import Metrics
from edgefr.service.uploads import RawLayout, uploaded_frame

Source = Literal["upload", "camera", "browser"]
State = dict[str, Any]

# For how long the traveller's page shows a result. An accept is brief, since the next traveller may be close behind.
_ACCEPT_SECONDS, _RETRY_SECONDS, _REVIEW_SECONDS = 2, 4, 5
_TURNED_AWAY = {"prompt": "Please follow the officer's instructions", "prompt_code": "follow_officer"}


def decision_state(decision: Decision) -> dict[str, Any]:
    """A new decision, as a transaction's state holds it."""
    return decision.to_dict(wait=False) | {"final_outcome": decision.outcome.value, "overrides": []}


def _prompt_fields(prompt: Prompt) -> dict[str, str]:
    return {"prompt": prompt.value, "prompt_code": prompt.name.lower()}


class ServedTransaction:
    """One transaction's latest state. Once it has ended, its faces are let go."""

    def __init__(
        self,
        transaction: Transaction,
        source: Source,
        metrics: Metrics,
        on_decision: Callable[[Decision, Pictures], None],
    ) -> None:
        self.id, self.source, self._lane = transaction.id, source, transaction.lane
        self._metrics, self._on_decision = metrics, on_decision
        self.transaction: Transaction | None = transaction
        self.listeners: list[Callable[[State], object]] = []  # told of each new prompt, and of the decision
        self.page: str | None = None  # the traveller's page whose webcam feeds it
        self.referred = False  # whether its traveller was told to wait for an officer
        self._lock, self._changed = threading.RLock(), time.monotonic()
        self._size: tuple[int, ...] | None = None  # of the last frame
        self._shown_until = math.inf  # on the traveller's page
        self.state = self._state(Step(Prompt.LOOK_AT_CAMERA, None, None))

    def _state(self, step: Step) -> State:
        return {
            "id": self.id,
            "source": self.source,
            "lane": self._lane.name,
            **_prompt_fields(step.prompt),
            "face": step.face and step.face.to_dict(),
            "decision": step.decision and decision_state(step.decision),
        }

    def _show(self, step: Step) -> State:
        self._metrics.stages(step.timings)
        prompted, self._changed = self.state["prompt"], time.monotonic()
        state, transaction = self._state(step), self.transaction
        if step.decision is not None:
            self.referred = step.prompt is Prompt.WAIT_FOR_OFFICER
            if not self.referred:
                self._shown_until = self._changed + (_ACCEPT_SECONDS if step.decision.accepted else _RETRY_SECONDS)
            self.transaction = None
        self.state = state
        if step.prompt.value != prompted:
            for listener in self.listeners.copy():
                listener(state)
        if step.decision is not None and transaction is not None:
            self._on_decision(step.decision, transaction.pictures)
        return state

    def update(self, entry: LogEntry) -> None:
        """Takes a review or an erasure of its decision."""
        if (decision := self.state["decision"]) is None:
            return
        later = {name: entry[name] for name in (*PRIVATE_FIELDS["decision"], "final_outcome", "overrides")}
        # A result is shown once: when it has left the page, its traveller has left too.
        if len(later["overrides"]) > len(decision["overrides"]) and time.monotonic() < self._shown_until:
            self._shown_until = time.monotonic() + _REVIEW_SECONDS
        prompt = _prompt_fields(Outcome(later["final_outcome"]).prompt)
        self.state = self.state | prompt | {"decision": decision | later}

    def takes_from(self, page: str) -> bool:
        """Only the first page that sends it a frame may send more."""
        self.page = page if self.page is None else self.page
        return self.page == page

    def push_upload(
        self, data: bytes, arrived: float, timestamp: float | None = None, raw: RawLayout | None = None
    ) -> State:
        """`arrived` is when its request came, by `time.monotonic`: it may have waited for a thread since."""
        timings: Timings = {}
        with stopwatch(timings, "decode"):
            frame = uploaded_frame(data, self._lane.settings.camera, raw)
        self._metrics.stages(timings)
        return self.push(frame, timestamp, arrived)

    def push(self, frame: Frame, timestamp: float | None = None, arrived: float | None = None) -> State:
        with self._lock:
            if self.transaction is None:
                return self.state
            self._size = frame.width, frame.height
            return self._show(self.transaction.push(frame, timestamp, arrived=arrived))

    def end(self, fault: tuple[str, str] | None = None) -> State:
        """Decides on the frames so far, or with a reason and a message ends in `error`."""
        with self._lock:
            if self.transaction is None:
                return self.state
            decision = self.transaction.fail(*fault) if fault else self.transaction.finish()
            return self._show(Step(decision.outcome.prompt, None, decision))

    def follow(self, camera: Iterable[Frame]) -> None:
        try:
            for frame in camera:
                if self.push(frame)["decision"]:
                    return
        except Exception as error:  # nobody waits on this thread, so the decision has to carry whatever went wrong
            self.end(("camera_fault", str(error)))

    def end_if_abandoned(self) -> None:
        with self._lock:
            if self.transaction is None or self.source == "camera":
                return
            silence = time.monotonic() - self._changed
            if self._size is None and silence > limits.FIRST_FRAME_SECONDS:
                self.end()
            elif silence > self.transaction.deadline and (stall := self.transaction.stall()):
                self.end(("camera_fault", stall))

    def for_traveller(self) -> State | None:
        """All that the traveller's page may know: a prompt, and where the face is, in fractions of the frame."""
        state, size, left = self.state, self._size, self._shown_until - time.monotonic()
        if left <= 0:
            return None
        decision, shown = state["decision"], {name: state[name] for name in ("id", "prompt", "prompt_code")}
        if decision and decision["overrides"] and decision["final_outcome"] == "reject":
            shown |= _TURNED_AWAY
        in_view = state["face"] and size and not decision
        box = np.divide(state["face"]["box"], np.tile(size or 1, 2)).round(3).tolist() if in_view else None
        return shown | {
            "box": box,
            "ended": bool(decision),
            "seconds_left": None if left == math.inf else round(left, 2),
        }


class Transactions:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_id: dict[str, ServedTransaction] = {}
        self._ended: deque[str] = deque()
        self._open: list[ServedTransaction] = []

    def open(self) -> list[ServedTransaction]:
        with self._lock:
            return self._tidy().copy()

    def _tidy(self) -> list[ServedTransaction]:
        for served in [served for served in self._open if served.transaction is None]:
            self._open.remove(served)
            self._ended.append(served.id)
        while len(self._ended) > limits.ENDED_TRANSACTIONS:
            del self._by_id[self._ended.popleft()]
        return self._open

    def add(self, served: ServedTransaction) -> None:
        with self._lock:
            # Uploads have their own count, so that they cannot close a lane's gate.
            uploads = sum(item.source == "upload" for item in self._tidy())
            if served.source == "upload" and uploads >= limits.OPEN_TRANSACTIONS:
                raise Refusal(429, f"the limit of {limits.OPEN_TRANSACTIONS} open transactions is reached")
            self._by_id[served.id] = served
            self._open.append(served)

    def find(self, name: str) -> ServedTransaction | None:
        return self._by_id.get(name)

    def get(self, name: str) -> ServedTransaction:
        if (served := self.find(name)) is None:
            raise Refusal(404, "no open or recent transaction has this id")
        return served
