"""Data group 2 files, written byte by byte from ICAO Doc 9303's tables."""

import struct


def tlv(tag, *parts):
    value = b"".join(parts)
    length = bytes([len(value)]) if len(value) < 128 else b"\x83" + len(value).to_bytes(3, "big")
    return bytes.fromhex(tag) + length + value


def _group(*blocks):
    templates = [tlv("7F60", tlv("A1", tlv("87", b"\1\1"), tlv("88", b"\0\x08")), block) for block in blocks]
    return tlv("75", tlv("7F61", tlv("02", bytes([len(blocks)])), *templates))


def iso_19794(*images, points=0, version=b"010"):
    blocks = []
    for image in images:
        face = struct.pack(">IH", 32 + 8 * points + len(image), points) + bytes(14 + 8 * points + 12) + image
        blocks.append(tlv("5F2E", b"FAC\0", version, b"\0", struct.pack(">IH", 14 + len(face), 1), face))
    return _group(*blocks)


def iso_39794(image):
    information = tlv("A1", tlv("A0", tlv("80", b"\2")))
    representation = tlv("30", tlv("80", b"\0"), tlv("A1", tlv("A0", tlv("A0", tlv("80", image), information))))
    version = tlv("A0", tlv("80", b"\3"), tlv("81", b"\x07\xe3"))
    return _group(tlv("7F2E", tlv("A1", tlv("65", version, tlv("A1", representation)))))
