"""Small text files that people write: label tables and lists of classes."""

from pathlib import Path

from zqba.core.errors import InputError

MAX_TEXT_BYTES = 2**28
SPREADSHEET_ENCODINGS = ["utf-8", "windows-1252"]


def read_text(path: Path) -> str:
    """Reads UTF-16 by its byte-order mark, then valid UTF-8 as UTF-8, then Windows-1252."""
    from bs4 import UnicodeDammit

    if not path.is_file():
        raise InputError(f"{path} does not exist or is not a file. Check the path.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MB. Split it.")
    if not (content := path.read_bytes()):
        raise InputError(f"{path} is empty. Save it again.")
    decoded = UnicodeDammit(content, user_encodings=SPREADSHEET_ENCODINGS)
    text = decoded.unicode_markup
    if text is None or "\0" in text or decoded.contains_replacement_characters:
        raise InputError(
            f"{path} is not text in an encoding that zqba reads. Save it as CSV UTF-8."
        )
    return text
