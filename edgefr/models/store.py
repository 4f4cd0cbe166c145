"""Finds a model's file, downloads it when it is nowhere, and checks its hash either way."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from edgefr.core.errors import MissingModelError, ModelError
from edgefr.core.files import PathLike, cache_folder
from edgefr.models.manifest import Manifest, Model


def models_folder(given: PathLike | None) -> Path | None:
    """The user's folder of model files: `given`, or else EDGEFR_MODELS."""
    name = given or os.environ.get("EDGEFR_MODELS")
    if not name:
        return None
    folder = Path(name).expanduser().absolute()
    if not folder.is_dir():
        raise ModelError(f"the models folder {name} (--models or EDGEFR_MODELS) does not exist")
    return folder


def _download_path(manifest: Manifest) -> Path:
    return cache_folder() / "models" / manifest.sha256[:16] / manifest.file


def locate(model: Model) -> Path | None:
    places = [folder / model.manifest.file for folder in model.folders] + [_download_path(model.manifest)]
    return next((path for path in places if os.path.isfile(path)), None)  # noqa: PTH113  (Path.is_file can raise)


def read_model(model: Model) -> bytes:
    """The bytes of the model's file, as its manifest's hash vouches for them."""
    manifest, path = model.manifest, locate(model)
    if path is not None:
        try:
            data = path.read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error
        found = hashlib.sha256(data).hexdigest()
        if found == manifest.sha256:
            return data
        if path != _download_path(manifest):
            raise ModelError(f"{path} is damaged or another file: expected sha256 {manifest.sha256}, got {found}")
    return _download(manifest).read_bytes()


def within_reach(models: Sequence[Model], seconds: float = 3) -> bool:
    """Whether each file is here, or else the first missing one has an address that answers in time."""
    urls = next((model.manifest.urls for model in models if not locate(model)), ())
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


def _download(manifest: Manifest) -> Path:
    advice = (
        "put it in a folder and name that with --models or EDGEFR_MODELS, "
        "or try edgefr with the less accurate --pack embedded, which needs no download"
    )
    if not manifest.urls:
        raise MissingModelError(
            f"{manifest.file} ({manifest.source}) was not found and has no download address: {advice}"
        )
    import pooch

    target = _download_path(manifest)
    pooch.get_logger().setLevel("WARNING")
    failures = []
    for url in manifest.urls:
        try:
            pooch.retrieve(url, f"sha256:{manifest.sha256}", target.name, target.parent, progressbar=True)
            return target
        except (OSError, ValueError) as error:  # requests' errors are OSErrors; a wrong hash is a ValueError
            failures.append(f"{url} ({_cause(error)})")
    raise MissingModelError(f"cannot download {manifest.file} from {' or '.join(failures)}: {advice}")


def _cause(error: OSError | ValueError) -> str:
    if isinstance(error, ValueError):
        return "the file there has another sha256"
    response = getattr(error, "response", None)
    return f"HTTP {response.status_code}" if response is not None else error.strerror or type(error).__name__
