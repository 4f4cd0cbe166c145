"""The launcher for `crop`, which cuts the chosen face out of the scene by a model's rule."""

from __future__ import annotations

from functools import partial

from edgefr.models.manifest import Input
from edgefr.ops.device import Buffer, Device, Work, struct, tensor_struct

_RULES = ("aligned", "context", "square")  # Crop::Rule


def crop(device: Device, scene: Buffer, face: Buffer, spec: Input, pixels: Buffer, out: Buffer) -> Work:
    """Binds the buffers once, and returns the launch. `pixels` is (size, size, 3) and `out` is (1, 3, size, size)."""
    rule = spec.crop
    assert rule is not None
    assert (pixels.shape, out.shape) == ((rule.size, rule.size, 3), (1, 3, rule.size, rule.size))
    parameters = struct(
        "crop",
        grid=(rule.size, rule.size),
        scene=scene,
        face=face,
        rule=_RULES.index(rule.rule),
        scale=rule.scale,
        antialias=rule.antialias,
        balanced=rule.white_balance,
        pixels=pixels,
        out=tensor_struct(out, spec),
    )
    return partial(device.launch, "crop", parameters)
