"""The launcher for `network`, which runs a packed network on the CPU."""

from __future__ import annotations

from edgefr.graph.packed import PackedNetwork
from edgefr.ops.device import Buffer, struct
from edgefr.ops.host import Host


class NetworkRunner:
    """From each image of `source` to its row of `target`."""

    def __init__(self, host: Host, packed: PackedNetwork, source: Buffer, target: Buffer) -> None:
        images, header = source.shape[0], packed.header
        assert (source.array.size, target.array.size) == (images * header.input, images * header.output)
        self._host, self._kept_alive = host, (packed, source, target)
        host.reserve(header.scratch + header.stripes + header.tensors)
        self._parameters = struct(
            "network",
            steps=packed.steps.ctypes.data,
            count=header.steps,
            constants=packed.constants.ctypes.data,
            images=images,
            input=source,
            output=target,
            input_size=header.input,
            output_size=header.output,
            scratch_size=header.scratch,
            stripes_size=header.stripes,
        )

    def enqueue(self, stream: int) -> None:
        self._host.launch("network", self._parameters)
