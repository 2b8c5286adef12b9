"""Requests to one server: paced, bounded in time and size, and repeated where that may help."""

import ipaddress
import json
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
PASSING_FAULTS = (408, 429, 500, 502, 503, 504)
FIXES = {
    400: "Check the size and the type of its input.",
    401: f"Put a valid token in the environment variable {TOKEN_VARIABLE}.",
    403: f"Put a token that may use this model in the environment variable {TOKEN_VARIABLE}.",
    404: "Check the model's name in the URL.",
    413: "Send smaller images with size=N, or raise the server's limit.",
    429: "Send fewer requests a second with rate=N.",
}


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str]


class RequestError(InputError):
    """A request failed for good. `status` is that of the last reply, if there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Connection:
    def __init__(self, url: str, settings: Settings) -> None:
        self.url, self._httpx = url, import_extra("httpx", "server", "A model on a server")
        self._timeout = setting(settings, "timeout", positive, TIMEOUT)
        self._interval = 1 / setting(settings, "rate", positive, RATE)
        self._retries = max(setting(settings, "retries", int, RETRIES), 0)
        self._token, self._earliest = _token(url, settings.get("token")), 0.0
        # Redirects are not followed, so images and the token go to this server alone.
        self._client = self._httpx.Client(
            headers={"Authorization": f"Bearer {self._token}"} if self._token else {},
            timeout=self._timeout,
            trust_env=not _is_loopback(url),
        )
        weakref.finalize(self, self._client.close)

    def get(self, url: str, *, optional: bool = False) -> Any:
        if not optional:
            return json.loads(self._exchange("GET", url, None, {}, self._retries).body)
        with suppress(ValueError):
            return json.loads(self._exchange("GET", url, None, {}, retries=0).body)
        return {}

    def post(self, url: str, body: bytes, headers: dict[str, str]) -> Reply:
        return self._exchange("POST", url, body, headers, self._retries)

    def without_token(self, text: str) -> str:
        """A server may quote the request's headers in its reply."""
        spellings = self._token, self._token.replace("/", "\\/"), quote(self._token, safe="")
        for spelling in filter(None, spellings):
            text = text.replace(spelling, "[token]")
        return text

    def _exchange(
        self, method: str, url: str, body: bytes | None, headers: dict[str, str], retries: int
    ) -> Reply:
        for attempt in range(retries + 1):
            time.sleep(max(self._earliest - time.monotonic(), 0))
            self._earliest = time.monotonic() + self._interval
            wait, status = min(FIRST_WAIT * 2**attempt, LONGEST_WAIT), None
            try:
                reply = self._send(method, url, body, headers)
            except (self._httpx.TimeoutException, TimeoutError):
                fault = f"did not answer in {self._timeout:g} s. Allow longer with timeout=SECONDS."
            except (self._httpx.RequestError, self._httpx.InvalidURL) as error:
                fault = f"cannot be reached ({error}). Check the URL, and that the server is up."
            else:
                if (status := reply.status) == 200:
                    return reply
                said = self.without_token(reply.body[: 2**16].decode(errors="replace"))
                said = "not authorised" if reply.status in (401, 403) else said
                fault = f"answered {reply.status} ({textwrap.shorten(said, 200)}). "
                fault += FIXES.get(reply.status, "Check the URL and the server's log.")
                asked = _seconds(reply.headers.get("Retry-After", ""))
                wait = wait if asked is None else asked
                if wait > LONGEST_WAIT:
                    fault = f"answered {reply.status} and asks for {wait:.0f} s. Try again then."
                if reply.status not in PASSING_FAULTS or wait > LONGEST_WAIT:
                    break
            self._earliest = max(self._earliest, time.monotonic() + wait)
        raise RequestError(f"{url} {fault}", status)

    def _send(self, method: str, url: str, body: bytes | None, headers: dict[str, str]) -> Reply:
        deadline, received = time.monotonic() + self._timeout, bytearray()
        with self._client.stream(method, url, content=body, headers=headers) as response:
            announced = int(response.headers.get("Content-Length", 0))
            for part in response.iter_bytes() if announced <= MAX_REPLY_BYTES else ():
                received += part
                if len(received) > MAX_REPLY_BYTES:
                    break
                # The client's own time-out starts again with every byte.
                if time.monotonic() > deadline:
                    raise TimeoutError
        if max(announced, len(received)) > MAX_REPLY_BYTES:
            raise InputError(
                f"The reply from {url} is over the limit of {MAX_REPLY_BYTES >> 20} MB. Have the "
                "model return only its scores, or lower batch=N."
            )
        return Reply(response.status_code, bytes(received), response.headers)


def _seconds(retry_after: str) -> float | None:
    with suppress(ValueError):
        return float(retry_after) if math.isfinite(float(retry_after)) else None
    with suppress(ValueError):
        date = parsedate_to_datetime(retry_after)
        # Every HTTP date is in GMT, though the asctime form does not say so.
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return None


def _token(url: str, variable: str | None) -> str:
    """`token=` with no name sends none. No message repeats a name, which may be a token itself."""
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


def require_one_token_holder(urls_and_settings: list[tuple[str, Settings]]) -> None:
    """One server's token must not go to another just because both are in the run."""
    servers = {urlsplit(url)[:2] for url, settings in urls_and_settings if "token" not in settings}
    if len(servers) > 1 and os.environ.get(TOKEN_VARIABLE):
        raise InputError(
            f"There are several servers, and {TOKEN_VARIABLE} would go to all. Give each URL "
            ",token=VARIABLE, or ,token= for none."
        )


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
