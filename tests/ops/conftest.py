import pytest

from edgefr.ops.host import Host
from edgefr.ops.instructions import usable_instructions
from emulation import TARGETS, EmulatedHost

EMULATED = [pytest.param(name, marks=pytest.mark.emulated) for name in TARGETS if name not in usable_instructions()]


@pytest.fixture(scope="session", params=[*usable_instructions(), *EMULATED])
def hosts(request, tmp_path_factory):
    """Makes hosts of each instruction set: those that this processor has, and the others in another process."""
    name = request.param
    if name in usable_instructions():

        def make(threads=1):
            return Host(threads, crewed=True, instructions=name)

    else:
        if program := TARGETS[name].missing_program():
            pytest.skip(f"needs {program}")
        command = TARGETS[name].build(tmp_path_factory.mktemp("emulation") / name)

        def make(threads=1):
            return EmulatedHost(command, threads)

    make.name, make.emulated = name, name not in usable_instructions()
    make.precisions = ("fp32", "int16") if name in ("avx2", "neon") else ("fp32", "int16", "int8")
    return make
