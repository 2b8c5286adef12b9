"""Maps taken from a surrogate once, and used on any number of images."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from zqba.budget.shaping import CENTRE_BIAS
from zqba.core.errors import Skipped
from zqba.core.images import Label
from zqba.core.storage.privacy import shareable_json
from zqba.core.tensors import Maps, Pixels
from zqba.models.identity import Identity

MAX_BANK_BYTES = 2**35
DIGESTED_MAPS = 32  # Enough to tell banks apart without reading all of a large one.


@dataclass(frozen=True, eq=False, repr=False)
class Bank:
    """The maps that an attack adds to images, and a record of where they came from.

    `zqba.bank` makes one and `zqba.load_bank` opens one. Its length is the number of maps.

    Attributes:
        kind: How the maps were made: a value of `maps` in `zqba.bank`, such as "guided".
        maps: Shaped (N, 3, H, W), and memory-mapped where they come from a file.
        labels: For each map, the class of its image, or the class that it was learned for.
        source_digests: For each of the paper's maps, the digest of its image's pixels.
        provenance: The images' name and each surrogate's record.
        skipped: The images that gave no map.
        scale: For learned maps, the short side of the images that they were learned on.
        keys: Where several learned maps have no label, a row for each to choose it by.
        thumbnails: For each of the paper's maps, its image at 32 px, to select by similarity.
            A file holds them only if that was asked for.
        centre_bias: For learned maps, how strongly they were shaped towards an image's centre.
        grey_map: A learned map, shaped (3, H, W), that grey images get in place of the others.

    Example:
        >>> bank = zqba.bank("photos", "model.py:build", limit=3, progress=False)
        >>> bank.kind, len(bank)
        ('guided', 3)
    """

    kind: str
    maps: Maps
    labels: Sequence[Label | None]
    source_digests: Sequence[str]
    provenance: Mapping[str, Any]
    skipped: Sequence[Skipped] = ()
    scale: int | None = None
    keys: Tensor | None = None
    thumbnails: Pixels | None = None
    centre_bias: float = CENTRE_BIAS
    grey_map: Tensor | None = None

    def __len__(self) -> int:
        return len(self.maps)

    def __repr__(self) -> str:
        return f"Bank(kind={self.kind!r}, maps={tuple(self.maps.shape)})"

    @property
    def identities(self) -> list[Identity]:
        """What identifies each surrogate, to tell whether a target is one of them."""
        return [Identity.from_record(surrogate) for surrogate in self.provenance["surrogates"]]

    @property
    def digest(self) -> str:
        """A short hash that tells this bank from others."""
        sample = self.maps[:: len(self) // DIGESTED_MAPS + 1].contiguous().numpy()
        keys = None if self.keys is None else self.keys.tolist()
        rest = json.dumps([list(map(str, self.labels)), self.source_digests, self.scale, keys])
        # Left out where they are unused, so that banks from before them keep their digests.
        if self.centre_bias != CENTRE_BIAS or self.grey_map is not None:
            rest += repr((self.centre_bias, self.grey_map is not None and self.grey_map.tolist()))
        return hashlib.sha256(sample.tobytes() + rest.encode()).hexdigest()[:16]

    def record(self) -> dict[str, Any]:
        """Returns the kind, shape, digest and provenance as plain JSON, as a run stores them.

        Example:
            >>> zqba.bank("photos", "model.py:build", limit=3, progress=False).record()["kind"]
            'guided'
        """
        shape, provenance = list(self.maps.shape), shareable_json(self.provenance)
        return {"kind": self.kind, "shape": shape, "digest": self.digest, **provenance}
