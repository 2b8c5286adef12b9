"""Loops over pixels, compiled by Numba on first use and then kept on disk.

Numba notices a change only in the file of the loop that was called. So a loop calls no compiled
function from another file, and reads no constant from one.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba


def compiled[Loop: Callable[..., Any]](loop: Loop) -> Loop:
    """Compiles a loop that releases the GIL, and may reorder sums to fill vector registers."""
    reordering = {"contract", "reassoc", "nsz"}
    dispatcher: Any = numba.jit(loop, nogil=True, error_model="numpy", fastmath=reordering)
    # There may be nowhere to write, as in a read-only container, or Numba may be switched off.
    with suppress(RuntimeError, AttributeError):
        dispatcher.enable_caching()
    return cast(Loop, dispatcher)
