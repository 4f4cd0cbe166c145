"""An enrolled face, and its file."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Protocol

import msgspec
import numpy as np

from edgefr.core import encryption
from edgefr.core.bands import Bands
from edgefr.core.errors import InputError
from edgefr.core.files import PathLike, read_file, write_file

MAGIC = b"edgefr reference\n"
FILE_STARTS = (MAGIC, encryption.MAGIC)  # of a saved reference, without a key and with one
FORMAT = 1
_MAX_BYTES = 64 * 2**20
_DIGEST_BYTES = 32


class _Masked(msgspec.Struct):
    width: float
    norm: str
    embeddings: bytes  # (1 + bands, dimensions) little-endian float32


class _Header(msgspec.Struct):
    format: int


class _Stored(_Header):
    embedder: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
    size: Annotated[int, msgspec.Meta(ge=16, le=512)]
    embedding: bytes  # little-endian float32
    crop: bytes | None  # (size, size, 3) BGR
    masked: list[_Masked]


class Maker(Protocol):
    """The models that enrolled a reference."""

    def masked_embeddings(self, crop: np.ndarray, bands: Bands) -> np.ndarray: ...

    def duplicate_threshold(self, gallery_size: int) -> float: ...


@dataclass(frozen=True, eq=False)
class Reference:
    """Made by `Verifier.enroll`. With its crop, it is a face image."""

    embedder: str  # the sha256 of the model that it belongs to
    size: int  # of that model's crops
    embedding: np.ndarray = field(repr=False)
    crop: np.ndarray | None = field(repr=False)
    # What explanations need of it, if made ahead: for each set of bands, slot 0 unmasked and slot i + 1 without band i.
    masked: Mapping[Bands, np.ndarray] = field(default_factory=dict, repr=False)
    _maker: Maker | None = field(default=None, repr=False)  # neither saved nor pickled

    def prepared(self, band: float = 8, norm: str = "l2") -> Reference:
        """Returns it with its own half of an explanation with these bands, which halves the work of each later one.

        One that has no picture, or was loaded and not yet given to `Verifier.enroll`, comes back as it is.
        """
        bands = Bands(band, norm)
        if bands in self.masked or self.crop is None or self._maker is None:
            return self
        return replace(self, masked={**self.masked, bands: self._maker.masked_embeddings(self.crop, bands)})

    def __copy__(self) -> Reference:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Reference:
        return replace(Reference(**deepcopy(self.__getstate__(), memo)), _maker=self._maker)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_maker": None}

    def save(self, path: PathLike, key: encryption.KeyLike = None) -> None:
        """Writes a file that only its owner can read. It is encrypted if there is a key, here or in the environment."""
        write_file(path, encryption.encrypt(self.to_bytes(), encryption.find_key(key)), private=True)

    @classmethod
    def load(cls, path: PathLike, key: encryption.KeyLike = None) -> Reference:
        """Reads a file that `save` wrote. An encrypted one needs its key."""
        return cls.from_bytes(read_file(path, _MAX_BYTES), str(path), key)

    def to_bytes(self) -> bytes:
        """The magic line, a MessagePack map, and the sha256 of both."""
        masked = [_Masked(key.width, key.norm, value.astype("<f4").tobytes()) for key, value in self.masked.items()]
        crop = None if self.crop is None else self.crop.tobytes()
        stored = _Stored(FORMAT, self.embedder, self.size, self.embedding.astype("<f4").tobytes(), crop, masked)
        body = MAGIC + msgspec.msgpack.encode(stored)
        return body + hashlib.sha256(body).digest()

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "the reference", key: encryption.KeyLike = None) -> Reference:
        """Reads a reference file's bytes. `name` is what an error calls them."""
        if data.startswith(encryption.MAGIC):
            data = encryption.decrypt(data, encryption.find_key(key), name)
        if not data.startswith(MAGIC):
            raise InputError(f"{name} is not an edgefr reference")
        if hashlib.sha256(data[:-_DIGEST_BYTES]).digest() != data[-_DIGEST_BYTES:]:
            raise InputError(f"{name} is damaged or truncated: its checksum is wrong")
        body = data[len(MAGIC) : -_DIGEST_BYTES]
        try:
            version = msgspec.msgpack.decode(body, type=_Header).format
            if version != FORMAT:
                raise ValueError(f"this release reads format {FORMAT}, and the file has {version}")
            stored = msgspec.msgpack.decode(body, type=_Stored)
            embedding = _unit_rows(stored.embedding, 1, -1)[0]
            masked = {}
            for item in stored.masked:
                bands = Bands(item.width, item.norm)
                masked[bands] = _unit_rows(item.embeddings, len(bands.ranges(stored.size)), len(embedding))
            shape = (stored.size, stored.size, 3)
            crop = None if stored.crop is None else np.frombuffer(stored.crop, np.uint8).reshape(shape)
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise InputError(f"cannot read {name}: {error}") from error
        return cls(stored.embedder, stored.size, embedding, crop, masked)


def _unit_rows(data: bytes, rows: int, width: int) -> np.ndarray:
    values = np.frombuffer(data, "<f4").reshape(rows, width)
    # A longer vector would raise every score.
    if not (abs(np.sqrt(np.square(values, dtype=np.float64).sum(axis=1)) - 1) <= 1.1e-4).all():  # NaN fails too
        raise ValueError("its embeddings are not of unit length")
    return values
