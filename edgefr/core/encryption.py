"""Encryption at rest, for galleries, saved references and evidence: AES-256-GCM, from the `cryptography` library."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

from edgefr.core.errors import DecryptionError, InputError
from edgefr.core.files import PathLike, read_file, write_file

MAGIC = b"edgefr encrypted 1\n"  # starts each encrypted file. The number is the format's
CREDENTIAL = "edgefr-key"  # its name in a systemd unit's `LoadCredential`
MIN_KEY_BYTES = 32
_NONCE_BYTES, _TAG_BYTES, _FINGERPRINT_BYTES = 12, 16, 8


class Key:
    """A secret key. It is made from at least 32 random bytes, or from as many characters of random text."""

    def __init__(self, secret: bytes, name: str = "the key") -> None:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        if (text := secret.removeprefix(b"\xef\xbb\xbf")).isascii():
            secret = text.strip()  # an editor's line end or byte-order mark must not make it another key
        if len(secret) < MIN_KEY_BYTES:
            raise InputError(
                f"{name} has {len(secret)} bytes, and a key needs {MIN_KEY_BYTES} random ones: `edgefr key` makes one"
            )
        derived = HKDF(SHA256(), 32 + _FINGERPRINT_BYTES, salt=None, info=b"edgefr at rest").derive(secret)
        self._cipher, self._refusal = AESGCM(derived[:32]), InvalidTag
        self.fingerprint = derived[32:]  # stored in the clear, to tell a wrong key from an altered file

    @classmethod
    def load(cls, path: PathLike) -> Key:
        """Reads a file that `edgefr key` wrote."""
        return cls(read_file(path, 2**20), f"the key file {path}")

    def seal(self, data: bytes, context: bytes) -> bytes:
        """Encrypts and authenticates `data`. It opens only under the same `context`, so it cannot be moved."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, data, context)

    def unseal(self, sealed: bytes, context: bytes) -> bytes | None:
        """Undoes `seal`. Returns `None` if the bytes, the context or the key differ."""
        if len(sealed) < _NONCE_BYTES + _TAG_BYTES:
            return None
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], context)
        except self._refusal:
            return None


KeyLike = Key | PathLike | None


def find_key(given: KeyLike = None) -> Key | None:
    """Returns the given key or key file, or else that of `EDGEFR_KEY_FILE`, or else systemd's credential, if any."""
    if isinstance(given, Key):
        return given
    if isinstance(given, bytes | bytearray):
        raise InputError("expected the path of a key file, or an edgefr.Key, and got bytes")
    if given is not None:
        return Key.load(given)
    if named := os.environ.get("EDGEFR_KEY_FILE"):
        return Key.load(named)
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return Key.load(Path(folder, CREDENTIAL)) if folder and Path(folder, CREDENTIAL).exists() else None


def write_new_key(path: PathLike) -> None:
    """Writes a random key to a new file that only its owner can read."""
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and whatever was encrypted with it would be lost")
    write_file(path, f"{secrets.token_hex(MIN_KEY_BYTES)}\n".encode(), private=True)


def check_key(key: Key | None, fingerprint: bytes, name: str) -> Key:
    """Returns `key` if it is the one with this fingerprint. `name` is of what was encrypted."""
    if key is None:
        raise DecryptionError(f"{name} is encrypted, and no key was given: use --key-file or EDGEFR_KEY_FILE")
    if key.fingerprint != fingerprint:
        raise DecryptionError(f"wrong key: {name} was encrypted with another one, or was altered")
    return key


def encrypt(data: bytes, key: Key | None) -> bytes:
    """Returns a whole file's contents: encrypted, or as they are if there is no key."""
    return data if key is None else MAGIC + key.fingerprint + key.seal(data, MAGIC)


def decrypt(data: bytes, key: Key | None, name: str) -> bytes:
    """Undoes `encrypt`. A file that was saved without a key is returned as it is."""
    if not data.startswith(MAGIC):
        return data
    start = len(MAGIC) + _FINGERPRINT_BYTES
    plain = check_key(key, data[len(MAGIC) : start], name).unseal(data[start:], MAGIC)
    if plain is None:
        raise DecryptionError(f"{name} was altered or truncated, so it cannot be decrypted")
    return plain
