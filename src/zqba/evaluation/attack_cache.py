"""Keeping the changes of slow attacks, so that a later run on another model need not make them."""

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from zqba.core import defaults
from zqba.core.images import Picture
from zqba.core.resuming import Arrays, Journal, part, prefixed
from zqba.evaluation.adversary import Adversary, AttackedPictures

SUBFOLDER = "zqba-changes"  # Nothing outside it is ever deleted.
PACKAGE = Path(__file__).parents[1]
CLOCK_TOLERANCE = 2  # Seconds. Some file systems round a file's time down by this much.


@dataclass(frozen=True)
class AttackCache:
    """A folder with a file for each attack and chunk of images. It holds changes, and no image.

    Attributes:
        context: What the changes depend on that an adversary's own record leaves out.
    """

    folder: Path
    context: Mapping[str, object]
    opened: float = field(default_factory=time.time)

    def perturb(self, adversary: Adversary, pictures: Sequence[Picture]) -> AttackedPictures:
        """Returns what `adversary.perturb` would, from the folder if it is there."""
        # Other attacks are quick. A white-box one is of no use on another model.
        if not adversary.config.surrogates or adversary.attack.name == defaults.WHITE_BOX_ATTACK:
            return adversary.perturb(pictures)

        def attack() -> Arrays:
            attacked, measures = adversary.perturb(pictures)
            pairs = enumerate(zip(pictures, attacked, strict=True))
            # In 8 bits a difference wraps around, and so does the sum that undoes it.
            changes = {str(row): after.raster - before.raster for row, (before, after) in pairs}
            return changes | prefixed("measures", measures)

        (self.folder / SUBFOLDER).mkdir(parents=True, exist_ok=True)
        journal, key = Journal(self.folder / SUBFOLDER), self._key(adversary, pictures)
        if not journal.has(key) and not self._make_room(sum(p.raster.size for p in pictures)):
            return adversary.perturb(pictures)
        found = journal.cached(key, attack)
        if path := journal.path(key):
            path.touch()
        attacked = [p.with_raster(p.raster + found[str(row)]) for row, p in enumerate(pictures)]
        return AttackedPictures(attacked, part("measures", found))

    @property
    def is_empty(self) -> bool:
        return not any((self.folder / SUBFOLDER).glob("*.step"))

    def _key(self, adversary: Adversary, pictures: Sequence[Picture]) -> str:
        images = [(picture.id, repr(picture.label), picture.contents) for picture in pictures]
        surrogates = [(s.device.type, s.model.classes) for s in adversary.config.surrogates]
        parts = _source_digest(), self.context, adversary.record(), surrogates, images
        return json.dumps(parts, sort_keys=True)

    def _make_room(self, needed: int) -> bool:
        """Deletes the files that were used longest ago, but none that this run has used."""
        files = []
        for path in (self.folder / SUBFOLDER).glob("*.step"):
            with suppress(FileNotFoundError):  # Another run may share the folder.
                files.append(((status := path.stat()).st_mtime, status.st_size, path))
        excess = sum(size for _, size, _ in files) + needed - defaults.CACHE_GIGABYTES * 10**9
        for used, size, path in sorted(files):
            if excess > 0 and used < self.opened - CLOCK_TOLERANCE:
                path.unlink(missing_ok=True)
                excess -= size
        return excess <= 0


@cache
def _source_digest() -> str:
    """Returns a hash of zqba's code, since two clones may differ and still have one version."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(PACKAGE.rglob("*.py"))))).hexdigest()
