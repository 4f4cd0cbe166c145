"""Checks that each TensorRT name which the backend uses is in the real bindings of 10.3, 10.16 and 11.

The bindings cannot be imported without TensorRT's libraries, so the names are looked for in the binary.
"""

import ast
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

VERSIONS = ("10.3.0", "10.16.*", "11.*")
# The backend's variables that hold TensorRT objects.
OWNERS = {"trt", "builder", "config", "parser", "shapes", "context", "engine", "_engine", "_runtime"}
RTX_ONLY = {
    "REQUIRE_USER_ALLOCATION",
    "ComputeCapability",
    "SM75",
    "num_compute_capabilities",
    "set_compute_capability",
}


def is_tensorrt(node: ast.expr) -> bool:
    if isinstance(node, ast.Name):
        return node.id in OWNERS
    if isinstance(node, ast.Attribute):
        return node.attr != "__version__" and (node.attr in OWNERS or is_tensorrt(node.value))
    if isinstance(node, ast.Call):
        return is_tensorrt(node.func)
    return isinstance(node, ast.Subscript) and is_tensorrt(node.value)


trees = [ast.parse(path.read_text()) for path in Path("edgefr/backends").glob("trt_*.py")]
nodes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
names = {node.attr for node in nodes if is_tensorrt(node.value)} - RTX_ONLY - {"__init__", "__version__"}
assert {"execute_async_v3", "STRONGLY_TYPED", "deserialize_cuda_engine"} <= names, names
for version in VERSIONS:
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
        subprocess.run([*download, f"tensorrt-cu12-bindings=={version}"], check=True)
        wheel = next(Path(folder).glob("*.whl"))
        with zipfile.ZipFile(wheel) as archive:
            binary = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".so"))
    if missing := sorted(name for name in names if name.encode() + b"\0" not in binary):
        sys.exit(f"{wheel.name} lacks {', '.join(missing)}")
    print(f"{wheel.name} has all {len(names)} names")
