"""Finding the image that a person means by a name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from zqba.data.collection import Images


class FileNames:
    def __init__(self, images: Images) -> None:
        self.example, self._count = images.entries[0].id, len(images)
        self._folder = _plain(images.name)
        self._by_exact_id = {entry.id: [entry.id] for entry in images.entries}
        # From the closest spelling to the loosest.
        self._tiers: list[dict[str, list[str]]] = [defaultdict(list) for _ in range(5)]
        for entry in images.entries:
            path = _plain(entry.id)
            bare = path.rpartition(".")[0] or path
            name, stem = path.rpartition("/")[2], bare.rpartition("/")[2]
            keys = path, bare, name, stem, _as_number(stem)
            for tier, key in zip(self._tiers, keys, strict=True):
                tier[key].append(entry.id)

    def __len__(self) -> int:
        return self._count

    def matches(self, name: str) -> Sequence[str]:
        """The ids that fit best. A name may lack its folder or suffix, or lead to the folder."""
        if name in self._by_exact_id:
            return self._by_exact_id[name]
        path = _plain(name).removeprefix("./")
        inside = f"/{path}".partition(f"/{self._folder}/")[2]
        for spelling in filter(None, (path, inside)):
            for tier in self._tiers[:-1]:
                if spelling in tier:
                    return tier[spelling]
        return self._tiers[-1].get(_as_number(path), ()) if path else ()


def _plain(name: str) -> str:
    """A path without the differences that another system or a spreadsheet introduces."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split())


def _as_number(name: str) -> str:
    """A spreadsheet turns the name 0042 into 42."""
    return re.sub(r"^0+(?=\d+$)", "", name)
