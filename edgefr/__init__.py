"""Face verification with presentation-attack detection and frequency explanations."""

from __future__ import annotations

import importlib
import os
import pkgutil
from typing import TYPE_CHECKING, Any

from edgefr.core.errors import (
    CameraError,
    DecryptionError,
    DeviceError,
    EdgefrError,
    GalleryError,
    InputError,
    LogError,
    ModelError,
    NoFaceError,
    PoorPictureError,
)
from edgefr.core.version import __version__

# Python started in the checkout imports the sources, and finds the compiled module in the installed package.
__path__ = pkgutil.extend_path(__path__, __name__)

# ONNX Runtime's official builds report usage over the network unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from edgefr.audit.reviews import ReviewConflictError
    from edgefr.core.encryption import Key
    from edgefr.core.reference import Reference
    from edgefr.core.results import Analysis, Comparison, Face, Outcome, Prompt
    from edgefr.core.settings import Settings
    from edgefr.decide.decision import Decision
    from edgefr.decide.transaction import Step, Transaction
    from edgefr.explain.callables import explain_crops
    from edgefr.explain.influence import Explanation
    from edgefr.gallery.gallery import Gallery
    from edgefr.media.camera import Camera
    from edgefr.media.frames import Frame
    from edgefr.verifier import Verifier

__all__ = [
    "Analysis",
    "Camera",
    "CameraError",
    "Comparison",
    "Decision",
    "DecryptionError",
    "DeviceError",
    "EdgefrError",
    "Explanation",
    "Face",
    "Frame",
    "Gallery",
    "GalleryError",
    "InputError",
    "Key",
    "LogError",
    "ModelError",
    "NoFaceError",
    "Outcome",
    "PoorPictureError",
    "Prompt",
    "Reference",
    "ReviewConflictError",
    "Settings",
    "Step",
    "Transaction",
    "Verifier",
    "__version__",
    "explain_crops",
]

# Imported on first use, so that `edgefr --help` loads neither NumPy nor OpenCV.
_HOMES = {
    "Analysis": "core.results",
    "Camera": "media.camera",
    "Comparison": "core.results",
    "Decision": "decide.decision",
    "Explanation": "explain.influence",
    "Face": "core.results",
    "Frame": "media.frames",
    "Gallery": "gallery.gallery",
    "Key": "core.encryption",
    "Outcome": "core.results",
    "Prompt": "core.results",
    "Reference": "core.reference",
    "ReviewConflictError": "audit.reviews",
    "Settings": "core.settings",
    "Step": "decide.transaction",
    "Transaction": "decide.transaction",
    "Verifier": "verifier",
    "explain_crops": "explain.callables",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'edgefr' has no attribute {name!r}")
        return getattr(importlib.import_module(f"edgefr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
