"""Runs a module on the stand-in GPU: `PYTHONPATH=tests python -m stand_in edgefr demo --device cuda`."""

import runpy
import sys

from stand_in import install, rules

install()
del sys.argv[0]
try:
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
finally:
    if rules.violations:
        sys.exit(f"the stand-in GPU refused: {'; '.join(rules.violations)}")
