import numpy as np
import pytest

import edgefr
import toys
from edgefr.images import encode_image, load_image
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


def test_a_chip_is_a_reference_on_the_command_line(cli, toy_pack, tmp_path):
    (chip := tmp_path / "EF.DG2").write_bytes(iso_19794(JPEG))
    assert cli("verify", chip, toys.write_video(tmp_path / "v.avi", toys.frames(6)), "--pack", toy_pack)[0] == 0
    assert cli("enroll", chip, "-o", chip, "--pack", toy_pack)[0] == 2


def test_icaos_samples(real, data):
    first, second = sorted((data / "dg2").glob("*.dat"))
    image = first.read_bytes()[111:15111]  # by `openssl asn1parse`
    assert real.compare(first, image).score == pytest.approx(1) and real.compare(first, second).match
