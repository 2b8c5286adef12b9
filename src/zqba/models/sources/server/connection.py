"""Requests to one server: paced, bounded in time and size, and repeated where that may help."""

import ipaddress
import math
import os
import re
import textwrap
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from zqba.core.errors import InputError
from zqba.core.extras import import_extra
from zqba.models.sources.settings import Settings, positive, setting

TOKEN_VARIABLE = "ZQBA_TOKEN"
TIMEOUT, RATE, RETRIES = 60.0, 20.0, 4  # Seconds, requests a second, and further tries.
FIRST_WAIT, LONGEST_WAIT = 0.5, 300.0
MAX_REPLY_BYTES = 2**26
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
FIXES = {
    400: "Check the size and the type of its input.",
    401: f"Put a valid token in the environment variable {TOKEN_VARIABLE}.",
    403: f"Put a token that may use this model in the environment variable {TOKEN_VARIABLE}.",
    404: "Check the model's name in the URL.",
    413: "Send smaller images with size=N, or raise the server's limit.",
    429: "Send fewer requests a second with rate=N.",
}


class Reply(NamedTuple):
    body: bytes
    headers: Mapping[str, str]


class RequestError(InputError):
    """A request failed. If there was a reply, this has its status and any `Retry-After`."""

    def __init__(self, message: str, status: int = 0, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class TransientError(RequestError):
    """A request failed, and another try may succeed."""


class Connection:
    def __init__(self, url: str, settings: Settings) -> None:
        self._httpx = import_extra("httpx", "server", "A model on a server")
        self._tenacity = import_extra("tenacity", "server", "A model on a server")
        self._timeout = setting(settings, "timeout", positive, TIMEOUT)
        self._interval = 1 / setting(settings, "rate", positive, RATE)
        self._retries = setting(settings, "retries", int, RETRIES)
        self.url, self._token, self._earliest = url, _token(url, settings.get("token")), 0.0
        # Redirects are not followed, so images and the token go to this server alone.
        self._client = self._httpx.Client(
            headers={"Authorization": f"Bearer {self._token}"} if self._token else {},
            timeout=self._timeout,
            trust_env=not _is_loopback(url),
        )
        weakref.finalize(self, self._client.close)

    def request(
        self, method: str, url: str, body: bytes = b"", headers: Any = None, *, retry: bool = True
    ) -> Reply:
        retrying = self._tenacity.Retrying(
            retry=self._tenacity.retry_if_exception_type(TransientError),
            stop=self._tenacity.stop_after_attempt(1 + self._retries if retry else 1),
            after=self._back_off,
            reraise=True,
        )
        reply: Reply = retrying(self._try, method, url, content=body, headers=headers)
        return reply

    def without_token(self, text: str) -> str:
        """Hides the token in a text, since a server may quote the request's headers."""
        spellings = self._token, self._token.replace("/", "\\/"), quote(self._token, safe="")
        for spelling in filter(None, spellings):
            text = text.replace(spelling, "[token]")
        return text

    def _back_off(self, state: Any) -> None:
        """Holds up the next request even after the last try, which tenacity's `wait` would not."""
        if (wait := state.outcome.exception().retry_after) is None:
            wait = self._tenacity.wait_exponential(FIRST_WAIT, max=LONGEST_WAIT)(state)
        self._earliest = max(self._earliest, time.monotonic() + wait)

    def _try(self, method: str, url: str, **payload: Any) -> Reply:
        time.sleep(max(self._earliest - time.monotonic(), 0))
        self._earliest = time.monotonic() + self._interval
        deadline = time.monotonic() + self._timeout
        try:
            with self._client.stream(method, url, **payload) as response:
                body = _read_body(response, url, deadline)
        except self._httpx.TimeoutException, TimeoutError:
            raise TransientError(
                f"{url} did not answer in {self._timeout:g} s. Allow longer with timeout=SECONDS."
            ) from None
        except (self._httpx.RequestError, self._httpx.InvalidURL) as error:
            raise TransientError(
                f"{url} cannot be reached ({error}). Check the URL, and that the server is up."
            ) from None
        if (status := response.status_code) == 200:
            return Reply(body, response.headers)
        wait = _seconds(response.headers.get("Retry-After", ""))
        if wait is not None and wait > LONGEST_WAIT:
            message = f"{url} answered {status} and asks for {wait:.0f} s. Try again then."
            raise RequestError(message, status)
        said = self.without_token(body[: 2**16].decode(errors="replace"))
        said = "not authorised" if status in (401, 403) else textwrap.shorten(said, 200)
        fix = FIXES.get(status, "Check the URL and the server's log.")
        kind = TransientError if status in TRANSIENT_STATUSES else RequestError
        raise kind(f"{url} answered {status} ({said}). {fix}", status, wait)


def _read_body(response: Any, url: str, deadline: float) -> bytes:
    body, parts = bytearray(), response.iter_bytes()
    announced = int(response.headers.get("Content-Length", 0))
    while max(announced, len(body)) <= MAX_REPLY_BYTES:
        if (part := next(parts, None)) is None:
            return bytes(body)
        body += part
        if time.monotonic() > deadline:  # httpx's own time-out starts again with every byte.
            raise TimeoutError
    raise RequestError(
        f"The reply from {url} is over the limit of {MAX_REPLY_BYTES >> 20} MB. Have the model "
        "return only its scores, or lower batch=N."
    )


def _seconds(retry_after: str) -> float | None:
    """Reads a `Retry-After` header, which holds either seconds or a date."""
    with suppress(ValueError):
        return float(retry_after) if math.isfinite(float(retry_after)) else None
    with suppress(ValueError):
        date = parsedate_to_datetime(retry_after)
        # Every HTTP date is in GMT, though the asctime form does not say so.
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return None


def _token(url: str, variable: str | None) -> str:
    """Reads the token from a variable. No message repeats the name, which may be a secret."""
    token = os.environ.get(TOKEN_VARIABLE if variable is None else variable, "").strip()
    if variable and not token:
        raise InputError("token= takes the name of an environment variable, and it is not set.")
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError("The token holds a space or another character that a header cannot.")
    if token and variable is None and url.startswith("http:") and not _is_loopback(url):
        raise InputError(
            f"{TOKEN_VARIABLE} would reach {url} unencrypted. Use https, or add "
            f",token={TOKEN_VARIABLE} to send it anyway, or ,token= to send none."
        )
    return token


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
