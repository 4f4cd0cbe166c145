"""The launcher for `network`, which runs a packed network on the CPU."""

from __future__ import annotations

from edgefr.graph.packed import PackedNetwork
from edgefr.ops.device import Buffer, struct
from edgefr.ops.host import Host


class NetworkRunner:
    """From each image of `source` to its row of `target`."""

    def __init__(self, host: Host, packed: PackedNetwork, source: Buffer, target: Buffer) -> None:
        images, sizes = source.shape[0], packed.sizes
        assert (source.array.size, target.array.size) == (images * sizes.input, images * sizes.output)
        self._host, self._kept_alive = host, (packed, source, target)
        host.reserve(sizes.scratch + sizes.stripes + sizes.tensors)
        self._parameters = struct(
            "network",
            steps=packed.steps.ctypes.data,
            count=sizes.steps,
            constants=packed.constants.ctypes.data,
            images=images,
            input=source,
            output=target,
            input_size=sizes.input,
            output_size=sizes.output,
            scratch_size=sizes.scratch,
            stripes_size=sizes.stripes,
        )

    def enqueue(self, stream: int) -> None:
        self._host.launch("network", self._parameters)
