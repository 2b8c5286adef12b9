"""Progress and remarks, on standard error so that standard output carries results alone."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _StandardError(logging.Handler):
    """Looks the stream up for each remark, since a progress bar or a notebook may replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


logger = logging.getLogger("zqba")
if not logger.handlers:  # Otherwise the host program has said where remarks go.
    logger.addHandler(_StandardError())
    logger.propagate = False
logger.setLevel(logger.level or logging.INFO)


def say(message: str) -> None:
    logger.info(printable(message))


def printable(text: str) -> str:
    """Escapes control characters, so that a file's name cannot command the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@contextmanager
def progress_bar(description: str, total: int, *, visible: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function that moves the bar on by a number of items."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not visible,
    )
    task = bar.add_task(description, total=total)
    with bar:
        yield lambda count: bar.advance(task, count)
