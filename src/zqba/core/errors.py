"""What can go wrong because of what the user supplied."""

import operator
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args


class InputError(ValueError):
    """The user must change something. The message names the cause and the fix.

    Example:
        >>> zqba.perturb("absent")  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        zqba.core.errors.InputError: absent does not exist. ...
    """


class SetupWarning(UserWarning):
    """Something may be wrong with the input, though the job can go on.

    Example:
        >>> import warnings
        >>> warnings.simplefilter("default", zqba.SetupWarning)  # Or "error", to stop instead.
    """


@dataclass(frozen=True)
class Skipped:
    """An image that was left out while the rest went on."""

    id: str
    reason: str


def describe(error: BaseException) -> str:
    """Puts another library's exception on one line, to quote inside a message of ours."""
    message = textwrap.shorten(str(error), 300, placeholder=" [cut]")
    return f"{type(error).__name__}: {message.rstrip('.')}"


def look_up[T](table: Mapping[str, T], name: str, noun: str) -> T:
    """Returns the entry that the user named, or lists those that there are."""
    if name not in table:
        raise InputError(f"There is no {noun} {name!r}. Choose from {', '.join(table)}.")
    return table[name]


def require_choice(option: str, value: str, choices: object) -> None:
    """Refuses a value that is not in `choices`, which is a `Literal` type."""
    if value not in get_args(choices):
        raise InputError(
            f"{option} cannot be {value!r}. Choose from {', '.join(get_args(choices))}."
        )


def require_positive(option: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise InputError(f"{option} must be at least 1, not {value}.")


def require_rate(option: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        raise InputError(f"{option} must be between 0 and 1, not {value}. For 80%, give 0.8.")


def whole_number(option: str, value: Any) -> int:
    """Converts any kind of integer, such as NumPy's, to Python's, and refuses anything else."""
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{option} must be a whole number, not {value!r}.") from None
