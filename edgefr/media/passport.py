"""The portrait in a passport chip's data group 2 (ICAO Doc 9303, part 10). Its signature is the reader's to check.

Issuers miscount lengths, so no length cuts the portrait short: its own decoder says where it ends, and if it is whole.
"""

from __future__ import annotations

import struct

from asn1crypto import parser

from edgefr.core.errors import InputError

Tag = tuple[int, int]  # class and number

_UNIVERSAL, _APPLICATION, _CONTEXT = range(3)
_BLOCK = (_APPLICATION, 46)  # 5F2E holds ISO/IEC 19794-5, and 7F2E holds 39794-5
_PATH = [  # from the outermost element to the portrait
    (_APPLICATION, 21),  # 75, the data group
    (_APPLICATION, 97),  # 7F61, its templates
    (_APPLICATION, 96),  # 7F60, the first of them
    _BLOCK,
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
_MAX_OVERCOUNT = 64  # bytes by which a length may run past the end of the file
_HEADER, _FACE_INFORMATION, _FEATURE_POINT, _IMAGE_INFORMATION = 14, 20, 8, 12  # 19794-5's parts, in bytes


def portrait(data: bytes, name: str) -> bytes:
    """Returns the bytes from the first portrait's JPEG or JPEG 2000 on, of a data group or of a bare face record."""
    try:
        if data.startswith(b"FAC\0"):
            return _image_19794(data)
        for tag in _PATH[_PATH.index(_element(data)[0]) :]:
            constructed, data = _enter(data, tag)
            if tag == _BLOCK and not constructed:
                return _image_19794(data)
        return data
    except (ValueError, struct.error) as error:
        raise InputError(f"{name} is a damaged or unsupported data group 2 or face record: {error}") from error


def _element(data: bytes) -> tuple[Tag, bool, int, int]:
    """Returns the first element's tag, whether it is constructed, where its contents start, and where it ends."""
    kind, constructed, number, header, contents, trailer = parser.parse(data + bytes(_MAX_OVERCOUNT))
    return (kind, number), bool(constructed), len(header), len(header) + len(contents) + len(trailer)


def _enter(data: bytes, wanted: Tag) -> tuple[bool, bytes]:
    """Finds the next element with a tag. Returns whether it is constructed, and the bytes from its contents on."""
    for _ in range(_MAX_SIBLINGS):
        tag, constructed, start, end = _element(data)
        if tag == wanted:
            return constructed, data[start:]
        data = data[end:]
    raise ValueError("it holds no portrait")


def _image_19794(record: bytes) -> bytes:
    if not record.startswith(b"FAC\x00010\x00"):
        raise ValueError("its record is not a face in the 2005 edition of ISO/IEC 19794-5")
    _, points = struct.unpack_from(">IH", record, _HEADER)
    return record[_HEADER + _FACE_INFORMATION + points * _FEATURE_POINT + _IMAGE_INFORMATION :]
