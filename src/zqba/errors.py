"""What can go wrong because of what the user supplied."""

import textwrap
from dataclasses import dataclass


class InputError(ValueError):
    """Bad input. The message names the cause and the fix, and the command exits with status 2."""


class SetupWarning(UserWarning):
    """Something that may be wrong with the input, though the job can go on."""


@dataclass(frozen=True)
class Skipped:
    """An image that was left out while the rest went on."""

    id: str
    reason: str


def describe(error: BaseException) -> str:
    """Another library's exception on one line, to quote inside a message of ours."""
    message = textwrap.shorten(str(error), 300, placeholder=" [cut]")
    return f"{type(error).__name__}: {message.rstrip('.')}"
