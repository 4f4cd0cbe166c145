"""What a test can count on the stand-in. The `stand_in` fixture gives a fresh `Counters`."""

import gc

from stand_in import copies, kernels, memory, rules, streams


class Counters:
    """Each list holds what has happened since the last `reset`, oldest first."""

    graphs = streams.captured  # of `Graph`, with `nodes`, `count` and `longest_chain`
    uploads = copies.transfers["upload"]  # of `Transfer`, with `size` and `pinned`
    downloads = copies.transfers["download"]
    launches = kernels.launches  # of `Launch`, with `name`, `longest_thread` and `longest_path`

    def __init__(self) -> None:
        """Frees what earlier tests left behind. Memory that they still hold is not counted."""
        import cupy

        gc.collect()
        cupy.get_default_memory_pool().free_all_blocks()
        self._held_before = memory.in_use[memory.DEVICE]
        self.reset()

    def reset(self) -> None:
        """Finishes the waiting work, empties the lists, and starts the peak again from the memory in use."""
        streams.drain_all()
        for events in (self.graphs, self.uploads, self.downloads, self.launches):
            events.clear()
        memory.peak.update(memory.in_use)

    @property
    def memory(self) -> int:
        """The bytes of device memory in use: CuPy's with its pool, and the scratch memory of TensorRT's contexts.

        Weights, torch's tensors, ONNX Runtime's arena and CUDA's own context are not in it.
        """
        return memory.in_use[memory.DEVICE] - self._held_before

    @property
    def peak_memory(self) -> int:
        return memory.peak[memory.DEVICE] - self._held_before

    def take_violations(self) -> list[str]:
        """The breaches of CUDA's rules so far, which then no longer fail the test."""
        return rules.take_violations()
