import numpy as np
import pytest

import edgefr
import toys
from edgefr.media.images import encode_image, load_image
from edgefr.media.sources import read_frames
from passports import iso_19794, iso_39794, tlv

JPEG = encode_image(toys.frame(), "JPEG")


@pytest.mark.parametrize("kind", ["JPEG", "JPEG2000"])
@pytest.mark.parametrize(
    "wrap",
    [
        iso_19794,
        iso_39794,
        lambda image: iso_19794(image, points=5),
        lambda image: iso_19794(image, b"a second portrait"),
        lambda image: iso_39794(image) + b"\xff" * 200,  # a reader that reads whole blocks
    ],
)
def test_the_portrait_is_the_plain_image(wrap, kind):
    image = encode_image(toys.frame()[160:320, 240:400], kind)
    assert np.array_equal(load_image(wrap(image)), load_image(image))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (iso_19794(JPEG)[:5000], "damaged"),
        (iso_19794(JPEG, version=b"030"), "2005 edition"),
        (iso_39794(JPEG[:900]), "portrait in.*truncated"),
        (tlv("75", tlv("7F61", tlv("02", b"\0"))), "no portrait"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_its_cause(content, cause):
    with pytest.raises(edgefr.InputError, match=cause):
        load_image(content)


@pytest.mark.parametrize(
    ("wrap", "start"),
    [(iso_19794, start) for start in (b"\x7f\x61", b"\x7f\x60", b"\x5f\x2e", b"FAC")]
    + [(iso_39794, start) for start in (b"\x7f\x2e", b"\xa1\x83", b"\x65\x83")],
)
def test_a_record_without_its_wrapper(wrap, start, tmp_path):
    group = wrap(JPEG)
    (tmp_path / "face.dat").write_bytes(group[group.index(start) :])
    assert np.array_equal(next(read_frames(tmp_path / "face.dat"))[0].data, load_image(JPEG))


@pytest.mark.parametrize("kind", ["JPEG", "JPEG2000"])
@pytest.mark.parametrize("wrap", [iso_19794, iso_39794])
@pytest.mark.parametrize("error", [-46, -1, 1, 14])
def test_a_miscounted_length_does_not_cut_a_whole_portrait(wrap, kind, error):
    image = encode_image(toys.frame()[160:320, 240:400], kind)
    group = wrap(image)
    # Every length around the portrait ends in two bytes that hold a little more than the portrait's own.
    ends = [(at, int.from_bytes(group[at : at + 2], "big")) for at in range(group.index(image))]
    lengths = [(at, value) for at, value in ends if 0 <= value - len(image) < 150 and group[at - 1] == 0]
    assert len(lengths) >= 6
    for chosen in [*([length] for length in lengths), lengths]:
        spoilt = bytearray(group)
        for at, value in chosen:
            spoilt[at : at + 2] = (value + error).to_bytes(2, "big")
        assert np.array_equal(load_image(spoilt), load_image(image))


@pytest.mark.parametrize("kind", ["JPEG", "JPEG2000"])
@pytest.mark.parametrize("missing", [20, 60, 2000])
def test_a_cut_portrait_is_refused_with_or_without_its_wrapper(kind, missing):
    group = iso_19794(encode_image(toys.frame()[160:320, 240:400], kind))
    for content in (group, group[group.index(b"FAC") :]):
        with pytest.raises(edgefr.InputError, match="damaged"):
            load_image(content[:-missing])


def test_a_chip_is_a_reference_on_the_command_line(cli, toy_pack, tmp_path):
    (chip := tmp_path / "EF.DG2").write_bytes(iso_19794(JPEG))
    assert cli("verify", chip, toys.write_video(tmp_path / "v.avi", toys.frames(6)), "--pack", toy_pack)[0] == 0
    assert cli("enroll", chip, "-o", chip, "--pack", toy_pack)[0] == 2


def test_icaos_samples(real, data):
    first, second = sorted((data / "dg2").glob("*_fields.dat"))
    image = first.read_bytes()[111:15111]  # by `openssl asn1parse`
    assert real.compare(first, image).score == pytest.approx(1) and real.compare(first, second).match


@pytest.mark.parametrize("name", ["19794-5_bsi_specimen.bin", "19794-5_bsi_bare_record.fac", "39794-5_bare_record.dat"])
def test_real_specimens_and_their_bare_records(real, data, name):
    path = data / "dg2" / name
    content = path.read_bytes()
    image = content[content.index(b"\0\0\0\x0cjP  ") :]  # JPEG 2000's signature
    assert np.array_equal(load_image(path), load_image(image))
    assert real.compare(path, image).match and not real.compare(path, data / "london" / "001_smiling.jpg").match
