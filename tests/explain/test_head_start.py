"""The reference's half of an explanation is made while the frames of a likely mismatch still come."""

import pytest

import edgefr
from edgefr.core.bands import Bands
from edgefr.explain.masking import _known
from toys import frame, frames


@pytest.mark.parametrize(
    ("person", "explain", "made"),
    [(2, "flagged", True), (1, "always", True), (1, "flagged", False), (2, "never", False)],
)
def test_it_is_made_before_the_verdict_and_only_if_it_may_be_needed(toy_pack, person, explain, made):
    with edgefr.Verifier("cpu", pack=toy_pack) as verifier:
        transaction = verifier.transaction(reference := verifier.enroll(frame()), explain=explain)
        assert transaction.push(next(iter(frames(1, person=person)))).decision is None
    assert (_known(reference, Bands()) is not None) == made
