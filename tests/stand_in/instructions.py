"""One PTX instruction as C++. An instruction that is not here is an error, never a guess.

The C++ is written in the terms of kernels/stand_in/: `as<T>` reads a register, and `bits_of` gives what one holds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

_TYPES = {f"{kind}{bits}" for kind in "usb" for bits in (8, 16, 32, 64)} | {"f16", "f32", "f64", "f16x2", "pred"}


def width_of(kind: str) -> int:
    """A PTX type's size in bits."""
    return 1 if kind == "pred" else int(kind[1:])


@dataclass
class Instruction:
    """For example `ld.global.f32 %f1, [%rd2+4]`, whose name is `ld` and whose modifiers are `global` and `f32`."""

    name: str
    modifiers: list[str]
    operands: list[str]
    resolve: Callable[[str], str]  # gives the C++ for a register, a literal or a variable's address
    wait: Callable[[str], str]  # gives the C++ that stops this thread for a reason, and resumes it

    @property
    def types(self) -> list[str]:
        return [modifier for modifier in self.modifiers if modifier in _TYPES]

    @property
    def type(self) -> str:
        return self.types[-1]

    @property
    def is_float(self) -> bool:
        return self.type[0] == "f"

    def has(self, *modifiers: str) -> bool:
        return any(modifier in self.modifiers for modifier in modifiers)

    def read(self, index: int, kind: str | None = None) -> str:
        return f"as<{kind or self.type}>({self.resolve(self.operands[index])})"

    def write(self, value: str, kind: str | None = None) -> str:
        return f"{self.resolve(self.operands[0])} = bits_of<{kind or self.type}>({value});"

    def vector(self, index: int) -> list[str]:
        """The registers of an operand such as `{%r1, %r2}`, or the one of a plain operand."""
        return [self.resolve(part.strip()) for part in self.operands[index].strip("{}").split(",")]

    def address(self, index: int) -> str:
        base, _, offset = self.operands[index].strip("[]").partition("+")
        return f"{self.resolve(base)} + ({offset or 0})"

    def pointer(self, index: int, count: int = 1) -> str:
        """C++ that declares `at`, which points to `count` values at a memory operand."""
        space = "global" if self.has("global") else "shared" if self.has("shared") else "unchecked"
        return f"auto* at = ({self.type}*){space}_at({self.address(index)}, {count * width_of(self.type) // 8});"

    def unsupported(self) -> NotImplementedError:
        return NotImplementedError(f"the stand-in GPU lacks the instruction {'.'.join([self.name, *self.modifiers])}")


def _load(op: Instruction) -> str:
    targets = op.vector(0)
    loads = (f"{target} = bits_of(at[{index}]);" for index, target in enumerate(targets))
    return op.pointer(1, len(targets)) + " ".join(loads)


def _store(op: Instruction) -> str:
    values = op.vector(1)
    stores = (f"at[{index}] = as<{op.type}>({value});" for index, value in enumerate(values))
    return op.pointer(0, len(values)) + " ".join(stores)


_ATOMICS = {
    "add": "old + given",
    "and": "old & given",
    "or": "old | given",
    "xor": "old ^ given",
    "min": "std::min(old, given)",
    "max": "std::max(old, given)",
    "exch": "given",
}


def _atomic(op: Instruction) -> str:
    """Threads take turns, so a plain update is atomic. `red` is `atom` without the result."""
    update = next((code for name, code in _ATOMICS.items() if op.has(name)), None)
    if update is None:
        raise op.unsupported()
    returns = op.name == "atom"
    code = f"{op.pointer(int(returns))} const auto old = *at, given = {op.read(1 + returns)}; *at = {update};"
    return code + (op.write("old") if returns else "")


def _convert_address(op: Instruction) -> str:
    """Only shared addresses differ from generic ones: they are offsets."""
    return op.write(op.read(1) + (f" {'-' if op.has('to') else '+'} (u64)shared_memory" if op.has("shared") else ""))


def _move(op: Instruction) -> str:
    """It also splits a register into several, or joins several into one."""
    if op.operands[0].startswith("{"):
        parts = op.vector(0)
        width = width_of(op.type) // len(parts)
        splits = (f"{part} = (u{width})(whole >> {width * index});" for index, part in enumerate(parts))
        return f"const u64 whole = {op.read(1)}; " + " ".join(splits)
    if op.operands[1].startswith("{"):
        parts = op.vector(1)
        width = width_of(op.type) // len(parts)
        return op.write(" | ".join(f"(u64)(u{width}){part} << {width * index}" for index, part in enumerate(parts)))
    return op.write(op.read(1))


_INTEGER_ROUNDINGS = {"rzi": "trunc", "rni": "nearbyint", "rmi": "floor", "rpi": "ceil"}


def _convert(op: Instruction) -> str:
    target, value = op.types[0], op.read(1)
    if op.has("rz", "rm", "rp", "relu") or (op.has("sat") and target[0] != "f") or len(op.types) != 2:
        raise op.unsupported()
    if target == "f16x2":
        return op.write(f"bits_of<f16>({value}) << 16 | bits_of<f16>({op.read(2)})", "u32")
    for modifier, function in _INTEGER_ROUNDINGS.items():
        if op.has(modifier):
            value = f"std::{function}((double){value})"
    if op.has("sat"):
        value = f"std::fmin(std::fmax({value}, 0.), 1.)"
    if op.is_float and target[0] != "f":
        value = f"saturated<{target}>({value})"
    return op.write(f"({target})({value})", target)


_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMPARISONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}  # of unsigned integers


def _compare(op: Instruction) -> str:
    if len(op.operands) != 3:
        raise op.unsupported()
    test, first, second = op.modifiers[0], op.read(1), op.read(2)
    unordered = f"({first} != {first} || {second} != {second})" if op.is_float else "false"
    if test in ("nan", "num"):
        return op.write(unordered if test == "nan" else f"!{unordered}", "pred")
    holds = f"{first} {_COMPARISONS[test[:2]]} {second}"
    return op.write(f"{unordered} || {holds}" if test.endswith("u") else f"!{unordered} && {holds}", "pred")


def _multiply(op: Instruction) -> str:
    if op.is_float:
        return _fused_multiply_add(op) if op.name == "mad" else _binary(op)
    width, signed = width_of(op.type), op.type[0] == "s"
    twice = {True: "__int128", False: "unsigned __int128"}[signed] if width == 64 else "s64" if signed else "u64"
    result = f"{op.type[0]}{2 * width}" if op.has("wide") else op.type
    product = f"(({twice}){op.read(1)} * {op.read(2)} >> {width if op.has('hi') else 0})"
    return op.write(product + (f" + {op.read(3, result)}" if op.name == "mad" else ""), result)


def _fused_multiply_add(op: Instruction) -> str:
    if op.has("rm") and op.type == "f32":
        return op.write(f"rounded_down((long double){op.read(1)} * {op.read(2)} + {op.read(3)})")
    if not op.has("rn"):
        raise op.unsupported()
    return op.write(f"std::fma({op.read(1)}, {op.read(2)}, {op.read(3)})")


_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}


def _binary(op: Instruction) -> str:
    if op.has("rz", "rm", "rp", "sat", "cc"):
        raise op.unsupported()
    value = f"{op.read(1)} {_OPERATORS[op.name]} {op.read(2)}"
    # A GPU does not trap when it divides an integer by zero.
    return op.write(f"{op.read(2)} ? {value} : -1" if op.name in ("div", "rem") and not op.is_float else value)


def _extreme(op: Instruction) -> str:
    if len(op.operands) != 3 or op.has("NaN"):
        raise op.unsupported()
    return op.write(f"std::{'f' if op.is_float else ''}{op.name}({op.read(1)}, {op.read(2)})")


_FUNCTIONS = {"neg": "-", "abs": "std::abs", "sqrt": "std::sqrt", "rcp": "1 / ", "rsqrt": "1 / std::sqrt"}
_FUNCTIONS |= {"ex2": "std::exp2", "lg2": "std::log2"}


def _function(op: Instruction) -> str:
    return op.write(f"{_FUNCTIONS[op.name]}({op.read(1)})")


def _shift(op: Instruction) -> str:
    """Unlike C++, PTX defines a shift by a register's width or more."""
    count = op.read(2, "u32")
    if op.type[0] == "s":
        return op.write(f"(s64){op.read(1)} >> std::min({count}, 63u)")
    return op.write(f"{count} > 63 ? 0 : (u64){op.read(1)} {'<<' if op.name == 'shl' else '>>'} {count}")


def _funnel_shift(op: Instruction) -> str:
    both = f"((u64){op.read(2)} << 32 | {op.read(1)})"
    count = f"({op.read(3)} & 31)" if op.has("wrap") else f"std::min({op.read(3)}, 32u)"
    return op.write(f"{both} >> {count}" if op.has("r") else f"{both} << {count} >> 32")


def _extract_bits(op: Instruction) -> str:
    if op.type[0] != "u":
        raise op.unsupported()
    return op.write(f"{op.read(1)} >> {op.read(2, 'u8')} & ((1ull << {op.read(3, 'u8')}) - 1)")


def _leading_zeros(op: Instruction) -> str:
    width = width_of(op.type)
    return op.write(f"{op.read(1)} ? __builtin_clzll({op.read(1)}) - {64 - width} : {width}", "u32")


def _barrier(op: Instruction) -> str:
    if not op.has("sync") or len(op.operands) != 1:
        raise op.unsupported()
    return op.wait("kWarpBarrier" if op.has("warp") else "kBlockBarrier")


def _by_the_warp(op: Instruction, reason: str, operands: list[str]) -> str:
    """Hands this lane's operands to the machine, which computes for the whole warp, and takes the results."""
    offers = (f"thread.operands[{index}] = {operand};" for index, operand in enumerate(operands))
    results = (f"{target} = thread.results[{index}];" for index, target in enumerate(op.vector(0)))
    return " ".join([*offers, op.wait(reason), *results])


def _load_matrices(op: Instruction) -> str:
    if not (op.has("x4") and op.has("shared")):
        raise op.unsupported()
    return _by_the_warp(op, "kLoadTransposed" if op.has("trans") else "kLoadMatrices", [op.address(1)])


def _multiply_matrices(op: Instruction) -> str:
    reason = {"m16n8k8": "kMultiplyK8", "m16n8k16": "kMultiplyK16"}.get(op.modifiers[2])
    if reason is None or op.modifiers[3:] != ["row", "col", "f32", "f16", "f16", "f32"]:
        raise op.unsupported()
    return _by_the_warp(op, reason, [*op.vector(1), *op.vector(2), *op.vector(3)])


_TRANSLATORS: dict[str, Callable[[Instruction], str]] = {
    **dict.fromkeys(_OPERATORS, _binary),
    **dict.fromkeys(_FUNCTIONS, _function),
    "atom": _atomic,
    "bar": _barrier,
    "barrier": _barrier,
    "bfe": _extract_bits,
    "bfi": lambda op: op.write(f"insert_bits({op.read(1)}, {op.read(2)}, {op.read(3, 'u8')}, {op.read(4, 'u8')})"),
    "clz": _leading_zeros,
    "copysign": lambda op: op.write(f"std::copysign({op.read(2)}, {op.read(1)})"),
    "cvt": _convert,
    "cvta": _convert_address,
    "fma": _fused_multiply_add,
    "ld": _load,
    "ldmatrix": _load_matrices,
    "mad": _multiply,
    "max": _extreme,
    "min": _extreme,
    "mma": _multiply_matrices,
    "mov": _move,
    "mul": _multiply,
    "not": lambda op: op.write(f"{'!' if op.type == 'pred' else '~'}{op.read(1)}"),
    "popc": lambda op: op.write(f"__builtin_popcountll({op.read(1)})", "u32"),
    "prmt": lambda op: op.write(f"permute_bytes({op.read(1)}, {op.read(2)}, {op.read(3)})"),
    "red": _atomic,
    "selp": lambda op: op.write(f"{op.read(3, 'pred')} ? {op.read(1)} : {op.read(2)}"),
    "setp": _compare,
    "shf": _funnel_shift,
    "shl": _shift,
    "shr": _shift,
    "st": _store,
}


def translate(op: Instruction) -> str:
    """The C++ statements that do what `op` does."""
    if op.name not in _TRANSLATORS:
        raise op.unsupported()
    return _TRANSLATORS[op.name](op)
