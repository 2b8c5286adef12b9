"""What `zqba harden` prints."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zqba.app.api.harden import Hardened


def lines(hardened: Hardened, file: Path) -> Iterator[str]:
    from zqba.evaluation.results.statistics import wilson_interval

    def cell(accuracy: float) -> str:
        low, high = wilson_interval(round(accuracy * hardened.images), hardened.images)
        return f"{accuracy:6.1%} ({100 * low:.0f}-{high:.0%})"

    heading = f"Accuracy on {hardened.images:,} held-out images (95% CI)"
    yield f"{heading:<46}{'Before':<19} After"
    for test, before, after in hardened.table:
        yield f"  {test:<44}{cell(before):<19}{cell(after)}"
    yield ""
    yield from hardened.caveats
    yield f"Wrote {file}. Now run: zqba evaluate TEST_IMAGES --target {shlex.quote(str(file))}"
