"""Captured CUDA graphs: their nodes, and which nodes have to wait for which."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations

from stand_in.rules import violation


@dataclass(eq=False)
class Node:
    """One piece of work on a stream."""

    kind: str  # kernel, upload, download, copy, memset, engine, session or torch
    name: str
    run: Callable[[], None] | None = field(repr=False)
    scratch: range = range(0)  # addresses that nothing else may use while it runs
    # The rest is set when it is captured.
    after: frozenset[Node] = field(default=frozenset(), repr=False)  # the nodes that it waits for directly
    depth: int = 1  # the longest chain of nodes that ends with it


def _with_ancestors(nodes: frozenset[Node]) -> set[Node]:
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.after
    return found


class Graph:
    """The nodes of one capture, in the order in which they were enqueued."""

    def __init__(self, origin: int) -> None:
        self.nodes: list[Node] = []
        self.origin = origin  # the stream that began the capture
        self.latest = {origin: frozenset[Node]()}  # for each stream in the capture, what its next node waits for
        self.spoilt = False

    @property
    def count(self) -> int:
        """The number of nodes in all. A TensorRT engine is one, although on a GPU it launches many kernels."""
        return len(self.nodes)

    @property
    def longest_chain(self) -> int:
        """The most nodes that have to run one after another."""
        return max((node.depth for node in self.nodes), default=0)

    def add(self, stream: int, node: Node) -> None:
        node.after = self.latest[stream]
        node.depth = 1 + max((earlier.depth for earlier in node.after), default=0)
        self.latest[stream] = frozenset([node])
        self.nodes.append(node)

    def check_complete(self) -> None:
        """Refuses a capture that CUDA would refuse, or whose branches would overwrite each other's scratch memory."""
        if self.spoilt:
            raise violation("the end of a capture that an earlier error spoilt")
        if len(_with_ancestors(self.latest[self.origin])) < self.count:
            raise violation("the end of a capture with a branch that was not joined")
        for first, second in combinations((node for node in self.nodes if node.scratch), 2):
            overlap = first.scratch.start < second.scratch.stop and second.scratch.start < first.scratch.stop
            if overlap and first not in _with_ancestors(second.after):
                raise violation("two engines that may run at once on the same scratch memory")

    def replay_order(self) -> list[Node]:
        """An order that keeps every dependency but interleaves branches, later ones first, to expose a missing one."""
        return sorted(self.nodes, key=lambda node: -node.depth)[::-1]

    def destroy(self) -> None:
        """Lets go of whatever the nodes' work holds. Their names and counts stay readable."""
        for node in self.nodes:
            node.run = None
