"""Gives a network's tensors their memory. Large ones are never whole: see kernels/network/chain.h."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from edgefr.graph.packed import PANEL
from edgefr.graph.steps import Layer, Step, Weights
from edgefr.graph.tensors import Block, Space, padded

_LARGE_WORDS = 2**17  # of a tensor that would not stay in a core's own cache beside its neighbours
_STRIPE_WORDS = 2**16  # that a chain's stripes take in all, unless it makes only one row at a time
_MOST_WEIGHTS = 2**16  # of a chain's layer, since it reads them for each stripe
_LONGEST_CHAIN = 8  # kLongestChain


@dataclass
class MemoryPlan:
    places: dict[Block, tuple[int, int]] = field(default_factory=dict)  # a space and an offset
    stripe_rows: dict[Layer, int] = field(default_factory=dict)  # of each chain's last layer
    tensor_words: int = 0
    stripe_words: int = 0


def plan_memory(steps: Sequence[Step]) -> MemoryPlan:
    plan, chains = MemoryPlan(), _chains(steps)
    for chain in chains:
        if len(chain) > 1:
            _place_stripes(plan, [step for step in chain if isinstance(step, Layer)])
    _place_tensors(plan, chains)
    return plan


def _chains(steps: Sequence[Step]) -> list[list[Step]]:
    """The steps, in runs that go a stripe at a time. Most are alone."""
    readers = Counter(tensor.block for step in steps for tensor in step.reads)
    chains: list[list[Step]] = []
    for step in steps:
        if chains and readers[chains[-1][-1].out.block] == 1 and _continues(chains[-1], step):
            chains[-1].append(step)
        else:
            chains.append([step])
    return chains


def _continues(chain: list[Step], step: Step) -> bool:
    last = chain[-1]
    if not isinstance(last, Layer) or not isinstance(step, Layer) or len(chain) == _LONGEST_CHAIN:
        return False
    given, read = ((each.block, each.offset, each.shape, each.strides) for each in (last.out, step.source))
    # Two threads both make the rows where their bands meet. Past a stride, those would be too many.
    shrunk = len(chain) > 1 and last.window.stride[0] > 1
    weights = max(layer.product.kernel.size if isinstance(layer.product, Weights) else 0 for layer in (last, step))
    is_large = last.out.shape[0] == 1 and step.out.shape[1] >= 16 and last.out.block.words.size > _LARGE_WORDS
    return given == read and is_large and not shrunk and weights <= _MOST_WEIGHTS


def _stripe_sizes(chain: list[Layer], rows: int) -> dict[Block, int]:
    """The words of each inner tensor that `rows` rows of the last one need."""
    sizes = {}
    for layer in chain[:0:-1]:
        rows = (rows - 1) * layer.window.stride[0] + layer.window.reach(0)
        sizes[layer.source.block] = rows * layer.source.shape[2] * layer.source.block.pitch
    return sizes


def _place_stripes(plan: MemoryPlan, chain: list[Layer]) -> None:
    fitting = (rows for rows in range(16, 1, -1) if sum(_stripe_sizes(chain, rows).values()) <= _STRIPE_WORDS)
    rows = plan.stripe_rows[chain[-1]] = next(fitting, 1)
    start = 0
    for block, size in _stripe_sizes(chain, rows).items():
        plan.places[block] = Space.STRIPES, start
        start += size
    plan.stripe_words = max(plan.stripe_words, start)


def _place_tensors(plan: MemoryPlan, chains: list[list[Step]]) -> None:
    """A block takes the first slot whose last one is no longer needed.

    It lies in the middle of its slot, so that two threads each keep to their own side, and to their own cache.
    """
    first_use: dict[Block, int] = {}
    last_use: dict[Block, int] = {}
    for index, chain in enumerate(chains):
        for block in (tensor.block for step in chain for tensor in (*step.reads, step.out)):
            if block.space == Space.TENSORS and block not in plan.places:
                first_use.setdefault(block, index)
                last_use[block] = index
    slots: list[list[Block]] = []
    for block, index in first_use.items():
        if (slot := next((slot for slot in slots if last_use[slot[-1]] < index), None)) is None:
            slots.append(slot := [])
        slot.append(block)
    for slot in slots:
        size = padded(max(block.words.size for block in slot))
        for block in slot:
            plan.places[block] = Space.TENSORS, plan.tensor_words + (size - block.words.size) // (2 * PANEL) * PANEL
        plan.tensor_words += size
