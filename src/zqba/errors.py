"""What can go wrong because of what the user supplied."""

from dataclasses import dataclass


class InputError(ValueError):
    """Bad input. The message names the cause and the fix, and the command exits with status 2."""


@dataclass(frozen=True)
class Skipped:
    """An image that was left out while the rest went on."""

    id: str
    reason: str


def describe(error: BaseException) -> str:
    """Another library's exception on one line, to quote inside a message of ours."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line.rstrip('.')}"
