"""The launcher for `white_balance`, which sets the scene's gains for the crops that are balanced."""

from __future__ import annotations

from functools import partial

from edgefr.ops.device import Buffer, Device, Work, struct


def white_balance(device: Device, scene: Buffer) -> Work:
    """Binds the scene once, and returns the launch."""
    return partial(device.launch, "white_balance", struct("white_balance", scene=scene))
