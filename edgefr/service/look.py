"""How a lane's traveller's page looks and what it says, from the settings' `[page]`."""

from __future__ import annotations

import json
from pathlib import Path

from edgefr.core.errors import InputError
from edgefr.core.files import read_file
from edgefr.core.settings import PageSettings

LANGUAGES = Path(__file__).parent / "pages" / "languages"
_LOGO_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".svg": "image/svg+xml"}


def load_words(page: PageSettings) -> dict[str, str]:
    """A built-in language, or a site's own file, which must have every key of the English one."""
    built_in = {path.stem: path for path in LANGUAGES.glob("*.json")}
    if page.language not in built_in and not page.language.endswith(".json"):
        known = ", ".join(sorted(built_in))
        raise InputError(f"page.language: expected one of {known} or a .json file, got {page.language!r}")
    path = built_in.get(page.language, page.language)
    data, keys = read_file(path, 2**20), json.loads(built_in["en"].read_bytes())
    try:
        words = dict(json.loads(data))
    except (ValueError, TypeError) as error:
        raise InputError(f"page.language: {path} is not a JSON object in UTF-8: {error}") from error
    if missing := [key for key in keys if not (isinstance(words.get(key), str) and words[key])]:
        raise InputError(f"page.language: {path} has no text for {', '.join(missing)}")
    return {key: words[key] for key in keys}


def load_logo(page: PageSettings) -> tuple[bytes, str] | None:
    """The logo's bytes and media type."""
    if page.logo is None:
        return None
    if (media_type := _LOGO_TYPES.get(Path(page.logo).suffix.lower())) is None:
        raise InputError(f"page.logo: expected a PNG, JPEG or SVG file, got {page.logo}")
    return read_file(page.logo, 4 * 2**20), media_type
