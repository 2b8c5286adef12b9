"""The command that repeats a run."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from zqba.core.defaults import NEGATED_FLAGS, flag_of


def command_line(arguments: Mapping[str, Any]) -> str | None:
    """Returns the command for a call's `arguments`, or None if some were Python objects.

    It has no `-o`, so it writes to a new folder and cannot replace another run.
    """
    words = ["zqba", "evaluate"]
    for name, given in arguments.items():
        option = flag_of(name)
        in_memory = isinstance(given, list) and name in ("images", "labels")
        for value in given if isinstance(given, list) else [given]:
            if in_memory or re.fullmatch(r"<\w+>", str(value)):
                return None
            if name == "images":  # A folder whose name starts with a dash would be an option.
                words.append(f"./{value}" if value.startswith("-") else value)
            elif isinstance(value, bool) or name in NEGATED_FLAGS:
                words += [option] if bool(value) != (name in NEGATED_FLAGS) else []
            elif value is not None:
                words += [option, str(value)]
    return shlex.join(words) if arguments else None
