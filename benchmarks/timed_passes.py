"""The `zqba` command, which ends by printing the seconds that it spent in its models' passes.

They are timed within the run, because a virtual machine's speed drifts too much to time them apart.
"""

import atexit
import time
from collections.abc import Callable
from typing import Any

from zqba.__main__ import main
from zqba.models.runner import Runner
from zqba.models.surrogates.surrogate import Surrogate

seconds: list[float] = []


def timed(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = method(*arguments)
        seconds.append(time.perf_counter() - started)
        return result

    return call


if __name__ == "__main__":
    Runner._forward, Surrogate.gradient = timed(Runner._forward), timed(Surrogate.gradient)
    atexit.register(lambda: print(sum(seconds)))
    main()
