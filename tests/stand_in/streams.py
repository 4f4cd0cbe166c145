"""Streams and events. Work runs only when something waits for it, so that a missing wait gives a wrong result."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from stand_in import memory
from stand_in.graphs import Graph, Node
from stand_in.rules import forbid_in_capture, this_thread, violation

captured: list[Graph] = []  # every finished capture

_lock = threading.RLock()  # held while work runs
_queues: dict[int, deque[Callable[[], None]]] = defaultdict(deque)
_captures: dict[int, Graph] = {}  # by each stream that takes part in one
_pieces_running = 0
_freed_meanwhile: list[int] = []


@dataclass
class Mark:
    """The point in a stream at which an event was recorded."""

    stream: int
    capture: Graph | None = None
    after: frozenset[Node] = frozenset()  # in a capture, the nodes before this point
    reached: bool = False


def is_capturing(stream: int) -> bool:
    return stream in _captures


def enqueue(stream: int, node: Node) -> None:
    if stream in _captures:
        _captures[stream].add(stream, node)
    elif this_thread.capture is not None:
        raise violation(f"{node.name} on a stream outside the capture, which the graph would leave out")
    else:
        _queues[stream].append(node.run)


def drain(stream: int, until: Mark | None = None) -> None:
    """Runs a stream's waiting work: all of it, or as far as a mark."""
    global _pieces_running
    with _lock:
        while _queues.get(stream) and not (until and until.reached):
            _pieces_running += 1
            try:
                _queues[stream].popleft()()
            finally:
                _pieces_running -= 1
        if _freed_meanwhile and not _pieces_running:
            free(_freed_meanwhile.pop())


def drain_all() -> None:
    for stream in list(_queues):
        drain(stream)


def free(address: int) -> None:
    """Frees memory once the device is idle, as cudaFree does."""
    with _lock:
        if _pieces_running:  # the collector has interrupted the device's work
            _freed_meanwhile.append(address)
        else:
            drain_all()
            memory.release(address)


def record(stream: int) -> Mark:
    if graph := _captures.get(stream):
        return Mark(stream, graph, graph.latest[stream])
    mark = Mark(stream)
    _queues[stream].append(lambda: setattr(mark, "reached", True))
    return mark


def wait(stream: int, mark: Mark) -> None:
    """Makes a stream's later work wait for a mark. A mark in a capture draws the stream into that capture."""
    if mark.capture is None:
        if stream in _captures:
            raise violation("a capture that waits for work outside it")
        _queues[stream].append(lambda: drain(mark.stream, mark))
        return
    graph = mark.capture
    if _captures.get(graph.origin) is not graph or _captures.setdefault(stream, graph) is not graph:
        raise violation("a wait for an event of another capture")
    graph.latest[stream] = graph.latest.get(stream, frozenset()) | mark.after


def begin_capture(stream: int) -> None:
    forbid_in_capture("a second capture")
    if stream == 0 or stream in _captures:
        raise violation("a capture on the default stream, or on one that is capturing")
    this_thread.capture = _captures[stream] = Graph(stream)


def end_capture(stream: int) -> Graph:
    graph = this_thread.capture
    if graph is None or graph.origin != stream:
        raise violation("the end of a capture that this thread did not begin on this stream")
    this_thread.capture = None
    for member in graph.latest:
        del _captures[member]
    graph.check_complete()
    captured.append(graph)
    return graph


def launch(graph: Graph, stream: int) -> None:
    forbid_in_capture("a graph's launch")
    _queues[stream].extend(node.run for node in graph.replay_order())
