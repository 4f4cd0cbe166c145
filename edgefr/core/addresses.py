"""Keeps the credentials in a stream's address out of messages."""

from __future__ import annotations

import re

_HOST = re.compile(r"(\w+):/+(?:[^/=?]*@)?((?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]+)?)(?:[/?][^@]*)?", re.DOTALL)
# A stream's address; a web address with a user or a query; and `user:password@host` with its scheme forgotten.
_IN_TEXT = re.compile(r"(?i)(?:rtsps?|rtmps?):/\S+|https?:/\S*[@?=]\S*|(?<!\S)[^\s/:]+:[^\s/\\]\S*@\S+")


def source_name(source: int | str) -> str:
    """Only a scheme and a host: cameras also take passwords and tokens in the path."""
    text = str(source).strip()
    if "!" in text.split():
        address = re.search(r"\w+://[^\s\"']+", text)
        return f"pipeline {re.split(r'[^A-Za-z0-9]', text)[0]} {source_name(address[0]) if address else ''}".strip()
    if match := _HOST.fullmatch(text):
        return f"{match[1]}://{match[2]}"
    return "an address" if "@" in text or "://" in text else text


def scrubbed(message: str) -> str:
    return _IN_TEXT.sub(lambda match: source_name(match[0]), message)
