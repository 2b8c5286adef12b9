"""The `zqba` program, and `python -m zqba`."""

import atexit
import gc
import sys

from zqba.core.allocator import tune_for_command


def main() -> None:
    # torch's import leaves a million objects. Searching them for garbage, again and again and
    # once more at the exit, would add seconds to every command.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    tune_for_command()
    from zqba.app.cli import app

    app(prog_name="zqba")


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # It would list each of its objects as a leak.
        gc.freeze()


if __name__ == "__main__":
    main()
