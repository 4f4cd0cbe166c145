"""Translates one kernel of NVRTC's PTX to a C++ function for kernels/stand_in/machine.h."""

from __future__ import annotations

import math
import re

from stand_in.instructions import Instruction, translate, width_of

_PARAMETER = re.compile(r"\.param (?:\.align \d+ )?\.(\w+) (?:\.ptr (?:\.global )?\.align \d+ )?(\w+)(?:\[(\d+)\])?")
_VARIABLE = re.compile(r"\.(shared|local)\s+\.align (\d+) \.(\w+) ([\w$]+)(?:\[(\d+)\])?\s*;")
_DYNAMIC_SHARED = re.compile(r"\.extern \.shared .* ([\w$]+)\[\]")
_LABEL_OR_BRACE = re.compile(r"\s*(?:([\w$]+):|[{}])")
_INSTRUCTION = re.compile(r"(?:@(!?)(\S+)\s+)?([\w.:]+)\s*(.*)", re.S)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^]]*\]|[^,\s]+")
_INDICES = {"tid": "thread.index", "ntid": "launch->block", "ctaid": "block_index", "nctaid": "launch->grid"}

_FUNCTION = """#include "machine.h"
using namespace stand_in;

static Wait run_thread(Thread& thread) {{
    u64 steps = 0, {registers};
    switch (thread.resume_at) {{ {resumptions} }}
{body}
finish:
    thread.steps += steps;
    return kFinished;
}}

extern "C" void run(Launch* given) {{ run_grid({{run_thread, {kept_registers}, {local_bytes}}}, given); }}
"""


def _entry(module: str, name: str) -> tuple[str, str]:
    """The text of a kernel's parameters, and of its body."""
    start = re.search(rf"\.entry {re.escape(name)}\((.*?)\)[^{{]*\{{", module, re.S)
    if start is None:
        raise LookupError(f"the module has no kernel {name}")
    depth = 1
    for brace in re.compile(r"[{}]").finditer(module, start.end()):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            break
    return start[1], module[start.end() : brace.start()]


def _label(name: str) -> str:
    return "label_" + name.replace("$", "")


class Translation:
    """A kernel's C++ `code`, its `parameter_sizes`, and the `static_shared_bytes` that it declares."""

    def __init__(self, module: str, name: str) -> None:
        module = re.sub(r"//.*", "", module)
        parameters, body = _entry(module, name)
        self._addresses: dict[str, str] = {}  # the C++ for each parameter's and variable's address
        self._registers: dict[str, int] = {}  # each one's place in the array `r`
        self._declared = {"_"}  # the names of registers, and the prefixes of numbered ones
        self._waits = 0
        self.parameter_sizes = []
        for index, (kind, parameter, count) in enumerate(_PARAMETER.findall(parameters)):
            self._addresses[parameter] = f"(u64)launch->parameters[{index}]"
            self.parameter_sizes.append(width_of(kind) // 8 * int(count or 1))
        sizes = self._place_variables(module, body)
        self.static_shared_bytes = sizes["shared"]
        lines = [line for statement in _VARIABLE.sub("", body).split(";") for line in self._statement(statement)]
        count = len(self._registers) + 1
        self.code = _FUNCTION.format(
            # A thread that waits has to keep its registers. Otherwise they are locals, which is much faster.
            registers="*__restrict r = thread.registers" if self._waits else f"r[{count}]",
            kept_registers=count if self._waits else 0,
            local_bytes=sizes["local"],
            resumptions=" ".join(f"case {point}: goto resume_{point};" for point in range(1, self._waits + 1)),
            body="\n".join(lines),
        )

    def _place_variables(self, module: str, body: str) -> dict[str, int]:
        """Lays out the shared and local variables that the kernel uses, and gives the bytes of each kind."""
        sizes = {"shared": 0, "local": 0}
        for space, alignment, kind, name, count in _VARIABLE.findall(module):
            if re.search(rf"{re.escape(name)}\b", body):
                offset = math.ceil(sizes[space] / int(alignment)) * int(alignment)
                sizes[space] = offset + width_of(kind) // 8 * int(count or 1)
                self._addresses[name] = f"({offset} + (u64)thread.local_memory)" if space == "local" else f"{offset}ull"
        if dynamic := _DYNAMIC_SHARED.findall(module):
            sizes["shared"] = math.ceil(sizes["shared"] / 16) * 16
            self._addresses |= dict.fromkeys(dynamic, f"{sizes['shared']}ull")
        return sizes

    def _statement(self, text: str) -> list[str]:
        lines = []
        while lead := _LABEL_OR_BRACE.match(text):
            lines += [f"{_label(lead[1])}:;"] if lead[1] else []
            text = text[lead.end() :]
        text = text.strip()
        if declared := re.match(r"\.reg\s*\.\w+\s+(.*)", text, re.S):
            self._declared |= {name.strip().partition("<")[0] for name in declared[1].split(",")}
        elif text and not text.startswith(".pragma"):
            lines.append(f"    ++steps; {self._instruction(text)}  // {' '.join(text.split())}")
        return lines

    def _instruction(self, text: str) -> str:
        negated, guard, opcode, operands = _INSTRUCTION.match(text).groups()
        name, *modifiers = opcode.split(".")
        if name in ("bra", "ret", "exit"):
            code = f"goto {_label(operands) if name == 'bra' else 'finish'};"
        else:
            code = translate(Instruction(name, modifiers, _OPERAND.findall(operands), self._resolve, self._wait))
        return (f"if ({negated}{self._resolve(guard)}) " if guard else "") + f"{{ {code} }}"

    def _wait(self, reason: str) -> str:
        self._waits += 1
        return f"thread.steps += steps; thread.resume_at = {self._waits}; return {reason}; resume_{self._waits}:;"

    def _resolve(self, operand: str) -> str:
        if index := re.fullmatch(r"%(tid|ntid|ctaid|nctaid)\.([xyz])", operand):
            return f"{_INDICES[index[1]]}[{'xyz'.index(index[2])}]"
        if re.fullmatch(r"0[fd][0-9A-Fa-f]+", operand):  # a float, by its bits
            return f"0x{operand[2:]}ull"
        if re.fullmatch(r"-?(0x[0-9A-Fa-f]+|\d+)U?", operand):
            return f"({operand.rstrip('U')}ull)"
        if operand in self._addresses:
            return self._addresses[operand]
        if not {operand, operand.rstrip("0123456789")} & self._declared:
            raise NotImplementedError(f"the stand-in GPU does not know the operand {operand}")
        return f"r[{self._registers.setdefault(operand, len(self._registers))}]"
