"""The `zqba` program, and `python -m zqba`."""

import atexit
import gc


def main() -> None:
    # torch's import leaves a million objects. Searching them for garbage, again and again and
    # once more at the exit, would add seconds to every command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    from zqba.app.cli import app

    app(prog_name="zqba")


if __name__ == "__main__":
    main()
