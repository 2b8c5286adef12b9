"""How a command ends: its exit status, and what it says on standard error."""

import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from zqba.errors import InputError, Skipped
from zqba.progress import say

if TYPE_CHECKING:
    from zqba.results.run import Run

GATE_FAILED, BAD_INPUT, SOME_SKIPPED, INTERNAL_ERROR = 1, 2, 3, 4
MOST_NAMED = 20


@contextmanager
def exit_status() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            # Pillow warns from 89 megapixels, which phones exceed, and zqba has its own limit.
            warnings.filterwarnings("ignore", "Image size .* exceeds limit")
            yield
    except BrokenPipeError:
        raise  # A reader such as `head` has left, and typer ends quietly.
    except (InputError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(BAD_INPUT)
    except Exception:
        traceback.print_exc()
        say("This is an error in zqba itself. Please report it with the lines above.")
        sys.exit(INTERNAL_ERROR)


def exit_if_under(run: "Run", accuracy: float | None) -> None:
    if accuracy is None:
        return
    failures = run.below(accuracy)
    for failure in failures:
        score = f"{failure.metric} {failure.accuracy:.2%}"
        where = "in the worst case" if failure in run.worst_case else f"under {failure.attack}"
        say(f"Failed: {failure.target} has {score} {where}, below {accuracy:.2%}.")
    if failures:
        sys.exit(GATE_FAILED)
    for worst in run.worst_case:
        say(f"{worst.target} has {worst.metric} {worst.accuracy:.2%} in the worst case.")
    say(f"Passed: nothing within the budget is below {accuracy:.2%}.")
    for doubt in run.doubts:
        say(f"Warning: {doubt}")


def exit_if_skipped(skipped: Sequence[Skipped]) -> None:
    if not skipped:
        return
    for image in skipped[:MOST_NAMED]:
        say(f"Skipped {image.id}: {image.reason}.")
    say(f"{len(skipped):,} skipped in all. The output lists each.")
    sys.exit(SOME_SKIPPED)
