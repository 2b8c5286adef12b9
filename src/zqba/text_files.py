"""Small text files that people write: label tables and lists of classes."""

from pathlib import Path

from zqba.errors import InputError

MAX_TEXT_BYTES = 2**28
SPREADSHEET_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    import charset_normalizer

    if not path.is_file():
        raise InputError(f"{path} does not exist or is not a file. Check the path.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MB. Split it.")
    text = charset_normalizer.from_path(
        path, cp_isolation=SPREADSHEET_ENCODINGS, threshold=1
    ).best()
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not a text file. Save it as CSV UTF-8.")
    return str(text)
