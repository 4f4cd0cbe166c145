"""The portrait in a passport chip's data group 2 (ICAO Doc 9303, part 10). Its signature is the reader's to check."""

from __future__ import annotations

import struct

from asn1crypto import parser

from edgefr.errors import InputError

Tag = tuple[int, int]  # class and number

_UNIVERSAL, _APPLICATION, _CONTEXT = range(3)
_TEMPLATE = [(_APPLICATION, 21), (_APPLICATION, 97), (_APPLICATION, 96)]  # 75, 7F61, 7F60
_BLOCK = (_APPLICATION, 46)  # 5F2E holds ISO/IEC 19794-5, and 7F2E holds 39794-5
_IMAGE_39794 = [
    (_CONTEXT, 1),
    (_APPLICATION, 5),  # faceImageDataBlock
    (_CONTEXT, 1),  # representationBlocks
    (_UNIVERSAL, 16),  # the first of them
    (_CONTEXT, 1),  # imageRepresentation
    (_CONTEXT, 0),  # base
    (_CONTEXT, 0),  # imageRepresentation2DBlock
    (_CONTEXT, 0),  # representationData2D
]
_MAX_SIBLINGS = 32
_HEADER, _FACE_INFORMATION, _FEATURE_POINT, _IMAGE_INFORMATION = 14, 20, 8, 12  # 19794-5's parts, in bytes


def portrait(data: bytes, name: str) -> bytes:
    """The first portrait's JPEG or JPEG 2000 bytes."""
    try:
        constructed, block = _descend(data, [*_TEMPLATE, _BLOCK])
        return _descend(block, _IMAGE_39794)[1] if constructed else _image_19794(block)
    except (ValueError, struct.error) as error:
        raise InputError(f"{name} is a damaged or unsupported data group 2: {error}") from error


def _descend(data: bytes, path: list[Tag]) -> tuple[bool, bytes]:
    """Whether the element at the end of `path` is constructed, and its contents."""
    for tag in path:
        for _ in range(_MAX_SIBLINGS):
            kind, constructed, number, header, contents, trailer = parser.parse(data)
            if (kind, number) == tag or not (data := data[len(header) + len(contents) + len(trailer) :]):
                break
        if (kind, number) != tag:
            raise ValueError("it holds no portrait")
        data = contents
    return bool(constructed), data


def _image_19794(record: bytes) -> bytes:
    if not record.startswith(b"FAC\x00010\x00"):
        raise ValueError("its record is not a face in the 2005 edition of ISO/IEC 19794-5")
    length, points = struct.unpack_from(">IH", record, _HEADER)
    return record[_HEADER + _FACE_INFORMATION + points * _FEATURE_POINT + _IMAGE_INFORMATION : _HEADER + length]
