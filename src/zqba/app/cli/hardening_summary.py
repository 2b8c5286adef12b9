"""What `zqba harden` prints."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zqba.app.api.harden import Hardened


def lines(hardened: "Hardened", file: Path) -> Iterator[str]:
    heading = f"Accuracy on {hardened.images:,} held-out images"
    width = max(len(heading), *(len(row.test) + 2 for row in hardened.table))
    yield f"{heading:<{width}}  Before   After"
    for test, before, after in hardened.table:
        yield f"  {test:<{width - 2}}  {before:6.1%}  {after:6.1%}"
    yield ""
    yield "This defends against changes that are made on other networks. It does not stop an"
    yield "attacker who has the new weights or can query the model. If the old model learned from"
    yield "these held-out images, both columns are too high. Test it on images that it never saw:"
    yield f"  zqba evaluate TEST_IMAGES --target {file}"
    yield f"Wrote {file}."
