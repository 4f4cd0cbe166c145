"""Compiles generated C++ with g++, and keeps each library for later runs."""

import hashlib
import os
import subprocess
from pathlib import Path

import platformdirs

CACHE = platformdirs.user_cache_path("edgefr-stand-in")
HEADERS = Path(__file__).parents[2] / "kernels" / "stand_in"
# PTX's integers wrap, its floats are fused only where it says so, and its memory has no types.
_FLAGS = ("-std=c++17", "-O1", "-march=native", "-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing")


def shared_library(code: str, *flags: str) -> str:
    """The path of the library that `code` compiles to. Its source is beside it, for reading after a failure."""
    command = ["g++", *_FLAGS, "-fno-math-errno", "-w", "-shared", "-fPIC", f"-I{HEADERS}", *flags]
    headers = [path.read_text() for path in sorted(HEADERS.glob("*.h"))]
    library = CACHE / f"{hashlib.sha256(repr((code, headers, _FLAGS, flags)).encode()).hexdigest()[:32]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        library.with_suffix(".cpp").write_text(code)
        unfinished = library.with_suffix(f".{os.getpid()}")  # another process may be compiling the same code
        subprocess.run([*command, "-xc++", "-", "-o", unfinished], input=code.encode(), check=True)
        unfinished.replace(library)
    return str(library)
