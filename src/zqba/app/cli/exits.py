"""How a command ends: its exit status, and what it says on standard error."""

import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from zqba.core.errors import InputError, Skipped
from zqba.core.progress import say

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
    except MemoryError as error:
        advice = str(error) or "Use smaller images, or a machine with more."
        say(f"Error: out of memory. {advice}")
        sys.exit(BAD_INPUT)
    except Exception:
        traceback.print_exc()
        say("This is an error in zqba itself. Please report it with the lines above.")
        sys.exit(INTERNAL_ERROR)


def exit_if_skipped(skipped: Sequence[Skipped]) -> None:
    if not skipped:
        return
    for image in skipped[:MOST_NAMED]:
        say(f"Skipped {image.id}: {image.reason}.")
    say(f"{len(skipped):,} skipped in all. The output lists each.")
    sys.exit(SOME_SKIPPED)
