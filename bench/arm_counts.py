"""How many instructions each network takes on Arm, counted by the emulator of the tests: `python -m bench.arm_counts`.

An emulator's times mean nothing, so there are none.
"""

from __future__ import annotations

import math
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from edgefr.graph.loading import load_graph
from edgefr.graph.lowering import lower
from edgefr.graph.packed import PackedNetwork, Precision
from edgefr.graph.packing import pack
from edgefr.models.manifest import Model
from edgefr.models.pack import load_pack
from edgefr.ops.network import NetworkRunner

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from emulation import TARGETS, EmulatedHost

_COLUMNS = (("neon", "fp32"), ("neon", "int16"), ("neondot", "int8"))


def _executed(log: Path) -> int:
    """QEMU lists each block's instructions when it translates it, and the block's address each time that it runs."""
    sizes: dict[int, int] = {}
    total = start = 0
    with log.open() as lines:
        for line in lines:
            if line.startswith("Trace"):
                total += sizes[int(line.split("/")[1], 16)]
            elif line.startswith("IN:"):
                start = 0
            elif found := re.match(r"0x([0-9a-f]+):", line):
                address = int(found[1], 16)
                start = start or address
                sizes[start] = (address - start) // 4 + 1
    return total


def _count(command: list, log: Path, model: Model, precision: Precision) -> int:
    shape = (3, 256, 320) if model.manifest.role == "detector" else (3, model.crop.size, model.crop.size)
    network = PackedNetwork(pack(lower(load_graph(model), shape), math.prod(shape), precision))
    host = EmulatedHost([*command[:-1], "-d", "in_asm,exec,nochain", "-D", log, command[-1]])
    host.show(network.steps, network.constants)
    source, target = host.buffer((1, *shape), np.float32), host.buffer((1, network.header.output), np.float32)
    NetworkRunner(host, network, source, target).enqueue(0)
    return _executed(log)


def main() -> None:
    print("| Millions of instructions |", *(f"`{name}`, {precision} |" for name, precision in _COLUMNS))
    print("|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        commands = {name: TARGETS[name].build(Path(folder, name)) for name in dict(_COLUMNS)}
        for model in load_pack().models:
            columns = _COLUMNS[:1] if model.manifest.role == "detector" else _COLUMNS
            counts = (_count(commands[name], Path(folder, "log"), model, precision) for name, precision in columns)
            print(f"| `{model.manifest.name}` |", *(f"{count / 1e6:.0f} |" for count in counts), flush=True)


if __name__ == "__main__":
    main()
