"""A reference may show one person only, however often."""

import cv2
import numpy as np
import pytest

import edgefr
from edgefr.media.images import encode_image, load_image
from edgefr.tools.demo import HOLDER, STRANGER
from serving import serving
from toys import frame, frames


def holding(guest, card, width, turns=0):
    """The guest's portrait, beside a white card with a portrait of this width."""
    height = round(width * card.shape[0] / card.shape[1])
    portrait = np.rot90(cv2.resize(card, (width, height), interpolation=cv2.INTER_AREA), turns)
    picture = np.pad(guest, ((0, 0), (0, max(portrait.shape) + 40), (0, 0)), constant_values=235)
    picture[20 : 20 + portrait.shape[0], -20 - portrait.shape[1] : -20] = portrait
    return picture


def refusal(verifier, photo):
    with pytest.raises(edgefr.PoorPictureError, match="second, different person") as caught:
        verifier.enroll(photo)
    return caught.value.problems


def test_a_guest_with_anothers_card_is_refused_but_can_be_compared(shipped, tmp_path):
    photo = holding(load_image(STRANGER), load_image(HOLDER), 220)
    assert refusal(shipped, photo) == ("second_person",)
    with pytest.raises(edgefr.PoorPictureError):
        shipped.transaction(photo)
    assert shipped.compare(photo, STRANGER).match and shipped.explain(photo, STRANGER).score > 0.9


def test_a_guest_with_their_own_card_enrols(shipped):
    assert shipped.enroll(holding(load_image(HOLDER), load_image(HOLDER), 220))


@pytest.mark.parametrize(("scale", "width", "turns"), [(1, 300, 0), (1, 300, 1), (1, 130, 0), (3, 450, 0)])
def test_a_card_is_found_at_any_size_and_angle(real, data, scale, width, turns):
    guest, card = (load_image(data / "london" / f"{name}_smiling.jpg") for name in ("001", "042"))
    photo = holding(cv2.resize(guest, (700 * scale, 700 * scale)), card, width, turns)
    for given in (photo, np.rot90(photo)):
        assert refusal(real, encode_image(given, "JPEG")) == ("second_person",)


@pytest.mark.parametrize("turns", range(4))
def test_a_document_before_a_webcam_is_found_any_way_up(real, data, turns):
    photo = load_image(data / "clips" / "0004_reference.jpg").copy()
    card = cv2.resize(load_image(data / "documents" / "id_card_td1_a.jpg"), (250, 158), interpolation=cv2.INTER_AREA)
    card = np.rot90(card, turns)
    photo[-len(card) :, : card.shape[1]] = card
    assert refusal(real, photo) == ("second_person",)


def test_documents_with_ghost_portraits_enrol_at_any_size(real, data):
    for path in sorted((data / "documents").glob("*.jpg")):
        for scale in np.linspace(0.4, 2.2, 10):
            page = cv2.resize(load_image(path), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            darker = (255 * (page / 255) ** 2).astype(np.uint8)
            assert real.enroll(encode_image(page, "JPEG")) and real.enroll(darker)


def test_a_bystander_in_profile_does_not_matter(real, data):
    assert real.enroll(data / "nuaa" / "bonafide" / "0004_01_06_03_129.jpg")


def test_the_service_refuses_two_people_for_a_transaction_and_a_gallery_only(toy_pack, tmp_path):
    two = frame()
    two[160:320, 470:630] = frame(2)[160:320, 240:400]
    files = {"reference": encode_image(two, "BMP")}
    with serving(toy_pack, tmp_path) as service:
        for path, fields in (("transactions", {}), ("references", {}), ("galleries/a/entries", {"subject": "b"})):
            answer = service("POST", f"/v1/{path}", files=files, data=fields)
            assert answer.status_code == 422 and "second, different person" in answer.text
        assert service.json("POST", "/v1/compare", files=files | {"probe": encode_image(frames(1)[0], "BMP")})["match"]
