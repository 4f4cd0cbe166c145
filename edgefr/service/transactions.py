"""The transactions that the service holds between requests."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from edgefr.core.results import Prompt
from edgefr.decide.transaction import Step, Transaction
from edgefr.media.frames import Frame
from edgefr.service import limits
from edgefr.service.limits import Refusal
from edgefr.service.metrics import Metrics

Source = Literal["upload", "camera", "browser"]
State = dict[str, Any]

_RESULT_SECONDS = 4  # for which the traveller's page shows the last prompt


class ServedTransaction:
    """One transaction's latest state. Once it has ended, its faces are let go."""

    def __init__(self, transaction: Transaction, source: Source, metrics: Metrics) -> None:
        self.id, self.source, self._metrics = transaction.id, source, metrics
        self.transaction: Transaction | None = transaction
        self.listeners: list[Callable[[State], object]] = []  # told of each new prompt, and of the decision
        self._lock, self._changed = threading.RLock(), time.monotonic()
        self._size: tuple[int, ...] | None = None  # of the last frame
        self.state = self._state(Step(Prompt.LOOK_AT_CAMERA, None, None))

    def _state(self, step: Step) -> State:
        return {
            "id": self.id,
            "source": self.source,
            "prompt": step.prompt.value,
            "prompt_code": step.prompt.name.lower(),
            "face": step.face and step.face.to_dict(),
            "decision": step.decision and step.decision.to_dict(wait=False),
        }

    def _show(self, step: Step) -> State:
        self._metrics.stages(step.timings)
        if step.decision is not None:
            self._metrics.decision(step.decision)
        prompted = self.state["prompt"]
        self.state, self._changed = self._state(step), time.monotonic()
        if step.decision is not None:
            self.transaction = None
        if step.prompt.value != prompted:
            for listener in self.listeners.copy():
                listener(self.state)
        return self.state

    def push(self, frame: Frame, timestamp: float | None = None) -> State:
        with self._lock:
            if self.transaction is None:
                return self.state
            self._size = frame.width, frame.height
            return self._show(self.transaction.push(frame, timestamp))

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
        state, size = self.state, self._size
        if state["decision"] and time.monotonic() - self._changed > _RESULT_SECONDS:
            return None
        shown = state["face"] and size and not state["decision"]
        box = np.divide(state["face"]["box"], np.tile(size or 1, 2)).round(3).tolist() if shown else None
        return {name: state[name] for name in ("id", "prompt", "prompt_code")} | {
            "box": box,
            "ended": bool(state["decision"]),
        }


class Transactions:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics, self._lock = metrics, threading.Lock()
        self._by_id: dict[str, ServedTransaction] = {}
        self._ended: deque[str] = deque()
        self._open: list[ServedTransaction] = []
        self.at_gate: ServedTransaction | None = None  # the latest that the traveller's page shows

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

    def add(self, transaction: Transaction, source: Source) -> ServedTransaction:
        with self._lock:
            if len(self._tidy()) >= limits.OPEN_TRANSACTIONS:
                raise Refusal(429, f"the limit of {limits.OPEN_TRANSACTIONS} open transactions is reached")
            if source != "upload" and self.at_gate in self._open:
                raise Refusal(409, f"the gate is busy with the transaction {self.at_gate and self.at_gate.id}")
            self._by_id[transaction.id] = served = ServedTransaction(transaction, source, self._metrics)
            self._open.append(served)
            self.at_gate = self.at_gate if source == "upload" else served
        return served

    def get(self, name: str) -> ServedTransaction:
        with suppress(KeyError):
            return self._by_id[name]
        raise Refusal(404, "no open or recent transaction has this id")
