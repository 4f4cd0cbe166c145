"""The platform and the installed packages."""

from __future__ import annotations

import contextlib
import platform
import re
import subprocess
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

import cv2

from edgefr.backends.choose import default_threads, gpu_problem
from edgefr.ops.cuda import gpu_identity
from edgefr.ops.instructions import usable_instructions

_WATCHED = re.compile(r"edgefr|numpy|onnx|onnxruntime.*|opencv.*|openvino|pillow|torch|cupy.*|tensorrt(-rtx|-cu\d+)?")
# Packages that install into one folder, and overwrite each other.
_RIVALS = (r"onnxruntime(-gpu|-openvino|-directml)?", r"opencv(-contrib)?-python(-headless)?", r"cupy(-cuda\d+x)?")
_JETPACKS = {"35": "5", "36": "6", "38": "7", "39": "7"}  # by Jetson Linux's major release


def versions() -> dict[str, str]:
    found = {
        re.sub(r"[_.]", "-", (item.metadata["Name"] or "").lower()): item.version for item in metadata.distributions()
    }
    return {name: found[name] for name in sorted(found) if _WATCHED.fullmatch(name)}


def clashes(installed: Collection[str]) -> list[str]:
    groups = ([name for name in installed if re.fullmatch(pattern, name)] for pattern in _RIVALS)
    return [
        f"{' and '.join(names)} overwrite each other: uninstall all, then install one" for names in groups if names[1:]
    ]


def _output(*command: str) -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.strip()
    return ""


def jetson(root: Path = Path("/")) -> dict[str, str]:
    """Empty on any other machine."""
    release, board = root / "etc/nv_tegra_release", root / "proc/device-tree/model"
    if not release.is_file():
        return {}
    linux = re.search(r"R(\d+).*REVISION: ([\d.]+)", release.read_text(errors="replace"))
    mode = re.search(r"Power Mode: *(.+)", _output("nvpmodel", "-q"))
    package = _output("dpkg-query", "--show", "--showformat=${Version}", "nvidia-jetpack")
    return {
        "board": board.read_text(errors="replace").strip("\0\n") if board.is_file() else "unknown",
        "jetson_linux": f"{linux[1]}.{linux[2]}" if linux else "unknown",
        "jetpack": package or _JETPACKS.get(linux[1] if linux else "", "unknown"),
        "power_mode": mode[1].strip() if mode else "unknown",
    }


def describe() -> dict[str, str]:
    gstreamer = "with" if cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER) else "without"
    return {
        "system": platform.platform(),
        "python": platform.python_version(),
        "threads": str(default_threads()),
        "instructions": ", ".join(usable_instructions()),
        "opencv": f"{cv2.__version__}, {gstreamer} GStreamer",
        "gpu": f"none: {problem}" if (problem := gpu_problem()) else gpu_identity(),
        **jetson(),
    }
