"""Launchers for `letterbox`, `white_balance` and `crop`. Each checks and binds its buffers once, and returns the launch."""

from __future__ import annotations

from functools import partial

from edgefr.media.frames import Frame
from edgefr.models.manifest import Input
from edgefr.ops.device import Buffer, Device, Work, struct, tensor_struct

_RULES = ("aligned", "context", "square")  # Crop::Rule


def place(device: Device, scene: Buffer, frame: Frame, window: tuple[int, int, int, int] | None = None) -> None:
    """Makes `frame` the picture that `scene` is sampled from. `window` is its part inside any black bars."""
    address, layout = device.place(frame.memory), frame.layout
    full, chroma = ((address + first, *strides) for first, *strides in (layout.full, layout.chroma))
    scene.host["picture"] = (layout.width, layout.height, layout.yuv, full, chroma, layout.shift)
    scene.host["window"] = window or (0, 0, layout.width, layout.height)


def white_balance(device: Device, scene: Buffer) -> Work:
    """Sets the gains in `scene`, for the crops that are balanced."""
    return partial(device.launch, "white_balance", struct("white_balance", scene=scene))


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
        balanced=rule.white_balance,
        pixels=pixels,
        out=tensor_struct(out, spec),
    )
    return partial(device.launch, "crop", parameters)
