"""The clips of bench/presence_clips.py. With the checkout on the path, its edgefr/ would hide the installed one."""

import importlib.util
from pathlib import Path

_spec = importlib.util.spec_from_file_location("presence_clips", Path(__file__).parents[1] / "bench/presence_clips.py")
_clips = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_clips)

MOTIONS, filmed, knocked, moved_picture = _clips.MOTIONS, _clips.filmed, _clips.knocked, _clips.moved_picture
