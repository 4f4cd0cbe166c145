"""The launcher for `glance`, which makes a small grey copy of a frame from the detector's input."""

from __future__ import annotations

from functools import partial

from edgefr.models.manifest import Input
from edgefr.ops.device import Buffer, Device, Work, struct, tensor_struct

GLANCE_SIDE = 160  # the long one. The long side of a frame's detector input is a multiple of it


def glance(device: Device, source: Buffer, spec: Input, pixels: Buffer) -> Work:
    """Binds the buffers once, and returns the launch. `source` is (1, 3, height, width), and `pixels` is smaller."""
    height, width = pixels.shape
    step = max(source.shape[2:]) // max(height, width)
    parameters = struct(
        "glance",
        grid=(width, height),
        source=tensor_struct(source, spec),
        source_size=source.shape[:1:-1],
        step=step,
        pixels=pixels,
    )
    return partial(device.launch, "glance", parameters)
