"""Launchers for `letterbox` and `crop`. Each checks and binds its buffers once, and returns the launch."""

from __future__ import annotations

from functools import partial

import numpy as np

from edgefr.models.manifest import Input
from edgefr.ops.device import Buffer, Device, Work, struct, tensor_struct

_RULES = ("aligned", "context", "square")  # Crop::Rule


def place(device: Device, scene: Buffer, picture: np.ndarray) -> None:
    """Makes `picture` the one that `scene` is sampled from."""
    fields = scene.host
    fields["pixels"], (fields["height"], fields["width"]) = device.place(picture), picture.shape[:2]


def letterbox(device: Device, scene: Buffer, spec: Input, out: Buffer) -> Work:
    """`out` is (1, 3, height, width)."""
    height, width = out.shape[2:]
    parameters = struct("letterbox", grid=(width, height), scene=scene, out=tensor_struct(out, spec))
    return partial(device.launch, "letterbox", parameters)


def crop(device: Device, scene: Buffer, face: Buffer, spec: Input, pixels: Buffer, out: Buffer) -> Work:
    """`pixels` is (size, size, 3) and `out` is (1, 3, size, size)."""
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
        pixels=pixels,
        out=tensor_struct(out, spec),
    )
    return partial(device.launch, "crop", parameters)
