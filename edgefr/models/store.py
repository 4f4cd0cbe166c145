"""Finds a model's file, downloads it when it is nowhere, and checks its hash either way."""

from __future__ import annotations

import hashlib
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from edgefr.core.errors import MissingModelError, ModelError
from edgefr.core.files import PathLike, cache_folder
from edgefr.models.manifest import Backbone, Manifest, Model

T = TypeVar("T")


def models_folder(given: PathLike | None) -> Path | None:
    """The user's folder of model files: `given`, or else EDGEFR_MODELS."""
    name = given or os.environ.get("EDGEFR_MODELS")
    if not name:
        return None
    folder = Path(name).expanduser().absolute()
    if not folder.is_dir():
        raise ModelError(f"the models folder {name} (--models or EDGEFR_MODELS) does not exist")
    return folder


def _download_path(record: Manifest | Backbone) -> Path:
    return cache_folder() / "models" / record.sha256[:16] / record.file


def find_file(record: Manifest | Backbone, folders: Sequence[Path]) -> Path | None:
    """Where the file is, in `folders` or among the downloads, without checking it."""
    places = [folder / record.file for folder in folders] + [_download_path(record)]
    return next((path for path in places if os.path.isfile(path)), None)  # noqa: PTH113  (Path.is_file can raise)


def locate(model: Model) -> Path | None:
    return find_file(model.manifest, model.folders)


def _checked_blocks(record: Manifest | Backbone, path: Path, size: int) -> Iterator[bytes]:
    """The file in blocks of `size` bytes, or whole for -1. After the last, a wrong hash is an error."""
    digest = hashlib.sha256()
    try:
        with path.open("rb", buffering=0) as file:
            while block := file.read(size):
                digest.update(block)
                yield block
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    if (found := digest.hexdigest()) != record.sha256:
        raise ModelError(f"{path} is damaged or another file: expected sha256 {record.sha256}, got {found}")


def _fetch(record: Manifest | Backbone, folders: Sequence[Path], read: Callable[[Path], T]) -> T:
    """`read` of the file, which is downloaded if it is nowhere or if its last download has been damaged."""
    if (path := find_file(record, folders)) is not None:
        try:
            return read(path)
        except ModelError:
            if path != _download_path(record):
                raise
    return read(_download(record))


def read_checked(record: Manifest | Backbone, folders: Sequence[Path]) -> bytes:
    """The bytes of the file, as the record's hash vouches for them."""
    return _fetch(record, folders, lambda path: b"".join(_checked_blocks(record, path, -1)))


def read_model(model: Model) -> bytes:
    """The model's own ONNX file, without any backbone."""
    return read_checked(model.manifest, model.folders)


def check_files(model: Model) -> None:
    """Makes sure that each of the model's files is here and intact, without holding any of them in memory."""
    for record in model.manifest.files:
        _fetch(record, model.folders, lambda path, record=record: deque(_checked_blocks(record, path, 2**20), 0))  # type: ignore[misc]


def within_reach(models: Sequence[Model], seconds: float = 3) -> bool:
    """Whether each file is here, or else the first missing one has an address that answers in time."""
    missing = (record for model in models for record in model.manifest.files if not find_file(record, model.folders))
    urls = next((record.urls for record in missing), ())
    if not urls:
        return True
    import requests

    answered = threading.Event()

    def ask() -> None:
        for url in urls:
            with suppress(OSError):
                requests.head(url, timeout=seconds, allow_redirects=True).raise_for_status()
                return answered.set()

    # On a thread, because a timeout covers neither the name's look-up nor the sum of its addresses.
    (thread := threading.Thread(target=ask, daemon=True)).start()
    thread.join(seconds)
    return answered.is_set()


def _download(record: Manifest | Backbone) -> Path:
    advice = (
        "put it in a folder and name that with --models or EDGEFR_MODELS, "
        "or try edgefr with the less accurate --pack embedded, which needs no download"
    )
    if not record.urls:
        raise MissingModelError(f"{record.file} ({record.source}) was not found and has no download address: {advice}")
    import pooch

    target = _download_path(record)
    pooch.get_logger().setLevel("WARNING")
    failures = []
    for url in record.urls:
        try:
            pooch.retrieve(url, f"sha256:{record.sha256}", target.name, target.parent, progressbar=True)
            return target
        except (OSError, ValueError) as error:  # requests' errors are OSErrors; a wrong hash is a ValueError
            failures.append(f"{url} ({_cause(error)})")
    raise MissingModelError(f"cannot download {record.file} from {' or '.join(failures)}: {advice}")


def _cause(error: OSError | ValueError) -> str:
    if isinstance(error, ValueError):
        return "the file there has another sha256"
    response = getattr(error, "response", None)
    return f"HTTP {response.status_code}" if response is not None else error.strerror or type(error).__name__
