"""Admission control: authentication, and the limits on body size, concurrency and duration."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request, status

from ray_micro.serve.settings import TOKEN_VARIABLE, Settings, hash_token, is_loopback

MAX_BUFFERED_BODIES = 4  # the buffer budget of a replica, in multiples of `max_body_bytes`


class AdmissionController:
    """Authenticates one replica's requests, and counts those in flight and their bytes."""

    def __init__(self, settings: Settings, token_hash: bytes | None) -> None:
        self._settings = settings
        self._token_hash = token_hash
        self._request_count = 0
        self._buffered_bytes = 0

    def authorize_request(self, request: Request) -> None:
        """Require the bearer token (401) or, if none is set, a local, same-site request (403)."""
        if self._token_hash is not None:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            is_valid = hmac.compare_digest(hash_token(token.encode("latin-1")), self._token_hash)
            if not is_valid or scheme.lower() != "bearer":
                raise HTTPException(
                    status.HTTP_401_UNAUTHORIZED,
                    "The access token is missing or invalid. "
                    "Send it as Authorization: Bearer TOKEN.",
                    {"WWW-Authenticate": "Bearer"},
                )
        # Any web site that the user visits can reach loopback, by DNS rebinding or directly.
        elif (
            not is_loopback(request.url.hostname or "")
            or request.headers.get("sec-fetch-site") == "cross-site"
        ):
            raise HTTPException(
                status.HTTP_403_FORBIDDEN,
                f"This server accepts only requests to localhost. Set {TOKEN_VARIABLE} to "
                "allow others.",
            )

    @asynccontextmanager
    async def admit_request(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the body of `request`, which counts as in flight until the block exits.

        The timeout covers both receiving the body and the block.
        """
        self.authorize_request(request)
        content_length = int(request.headers.get("content-length", 0))
        self._check_body_size(content_length)
        if self._request_count >= self._settings.max_requests:
            raise _create_overload_error()
        self._check_buffer_capacity(content_length)
        # Count received bytes, not Content-Length, so that stalled uploads cannot starve others.
        chunks = []
        received_bytes = 0
        self._request_count += 1
        try:
            async with asyncio.timeout(self._settings.timeout_s):
                async for chunk in request.stream():
                    self._check_body_size(received_bytes + len(chunk))
                    self._check_buffer_capacity(len(chunk))
                    chunks.append(chunk)
                    received_bytes += len(chunk)
                    self._buffered_bytes += len(chunk)
                body = b"".join(chunks)
                chunks.clear()
                yield body
        except TimeoutError:
            raise HTTPException(
                status.HTTP_408_REQUEST_TIMEOUT,
                f"The request timed out after {self._settings.timeout_s:g} s. "
                "Send fewer samples per request.",
            ) from None
        finally:
            self._request_count -= 1
            self._buffered_bytes -= received_bytes

    def _check_buffer_capacity(self, byte_count: int) -> None:
        if self._buffered_bytes + byte_count > MAX_BUFFERED_BODIES * self._settings.max_body_bytes:
            raise _create_overload_error()

    def _check_body_size(self, byte_count: int) -> None:
        if byte_count > self._settings.max_body_bytes:
            raise HTTPException(
                status.HTTP_413_CONTENT_TOO_LARGE,
                f"The request body exceeds the limit of {self._settings.max_body_mb} MB. "
                "Send fewer samples per request.",
            )


def _create_overload_error() -> HTTPException:
    return HTTPException(
        status.HTTP_503_SERVICE_UNAVAILABLE,
        "The server is overloaded. Retry in a second.",
        {"Retry-After": "1"},
    )
