"""What a trained model takes over from the models and the data that it learnt from."""

from __future__ import annotations

import msgspec

from edgefr.models.manifest import Manifest, Record, TrainedOn
from edgefr.tools.evaluate.training_data import combined

_AND = " AND "  # as in SPDX: every one of the terms applies


class Lineage(Record, frozen=True):
    """Terms and training data can only be added to. `first + second` holds all of both."""

    terms: tuple[str, ...] = ()
    trained_on: TrainedOn = msgspec.field(default_factory=TrainedOn)

    @classmethod
    def under(cls, licence: str | None) -> Lineage:
        """Returns a lineage that holds only these terms."""
        return cls(tuple(licence.split(_AND)) if licence else ())

    @classmethod
    def of(cls, *parents: Manifest) -> Lineage:
        """Returns what is inherited from starting at these models, or from being taught by them."""
        each = (cls(cls.under(parent.licence).terms, parent.trained_on or TrainedOn()) for parent in parents)
        return sum(each, cls())

    def __add__(self, other: Lineage) -> Lineage:
        return Lineage(tuple(dict.fromkeys(self.terms + other.terms)), combined(self.trained_on, other.trained_on))

    @property
    def licence(self) -> str:
        return _AND.join(self.terms) or "unstated"
