"""What a hardened model remembers of its training, so that later tests cannot flatter it."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from zqba.core.storage.tensor_files import TensorFormat

HARDENED = TensorFormat("hardened-model", 1, "Make one with `zqba harden`.")


class HardeningTest(NamedTuple):
    """One row of the table that `harden` ends with. The accuracies are in 0..1."""

    test: str
    before: float
    after: float


@dataclass(frozen=True)
class Hardening:
    """The record in a hardened file.

    Attributes:
        surrogates: What a run would record about each model that it was trained against, and that
            model's `source`.
        digests: A hash of each image that it was trained on.
        table: Its accuracy before and after, on `images` held-out images, within `budget`.
        caveats: Sentences on what that table does not show.
    """

    surrogates: Sequence[Mapping[str, Any]] = ()
    digests: frozenset[str] = field(default=frozenset(), repr=False)
    table: Sequence[HardeningTest] = ()
    images: int = 0
    budget: Mapping[str, float] = field(default_factory=dict)
    caveats: Sequence[str] = ()

    def record(self) -> dict[str, Any]:
        """Returns what a run stores about it."""
        return {
            "surrogates": [surrogate["name"] for surrogate in self.surrogates],
            "table": [row._asdict() for row in self.table],
            "images": self.images,
            "budget": dict(self.budget),
            "caveats": list(self.caveats),
        }

    def as_json(self) -> str:
        return json.dumps(vars(self) | {"digests": sorted(self.digests)})

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        table = [HardeningTest(*row) for row in fields["table"]]
        return cls(**fields | {"table": table, "digests": frozenset(fields["digests"])})


def hardening_in(file: str | os.PathLike[str]) -> Hardening | None:
    """Reads the record in a file of weights, if `harden` wrote that file."""
    if not HARDENED.claims(path := Path(file).expanduser()):
        return None
    with HARDENED.reading(path) as (_, metadata):
        return Hardening.from_json(metadata["hardening"])
