"""Server settings: the model, autoscaling, request limits and the access token."""

import hashlib
import ipaddress
import os
from pathlib import PurePosixPath

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from ray_micro.errors import InputError
from ray_micro.storage import redact_location

TOKEN_VARIABLE = "RAY_MICRO_TOKEN"


class Settings(BaseModel):
    """The ``args`` of a Serve config. The limits apply per replica."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    model: str
    name: str = ""
    revision: str = ""
    min_replicas: PositiveInt = 1
    max_replicas: PositiveInt = 4
    max_body_mb: PositiveInt = 256
    max_samples: PositiveInt = 10_000
    max_requests: PositiveInt = 64
    timeout_s: PositiveFloat = 120

    @property
    def display_name(self) -> str:
        """`name` if it is set, and otherwise the name of the model's file or directory."""
        if self.name:
            return self.name
        location = self.model if "://" in self.model else os.path.realpath(self.model)
        path = PurePosixPath(redact_location(location))
        if path.name == "model.raymicro":
            return path.parent.name
        return path.name.removesuffix(".raymicro")

    @property
    def max_body_bytes(self) -> int:
        """`max_body_mb` in bytes."""
        return self.max_body_mb << 20


def hash_token(token: bytes) -> bytes:
    """Return the SHA-256 digest of `token`. Only the digest is stored in the cluster."""
    return hashlib.sha256(token.strip()).digest()


def read_token_hash() -> bytes | None:
    """Return the hash of the token in `TOKEN_VARIABLE`, or None if that is unset or blank."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    return hash_token(os.fsencode(token)) if token else None


def is_loopback(host: str) -> bool:
    """Return whether `host` is ``localhost`` or a loopback IP address.

    >>> [is_loopback(host) for host in ("localhost", "::1", "0.0.0.0", "localhost.example")]
    [True, True, False, False]
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_bind_address(host: str | None, token_hash: bytes | None) -> None:
    """Raise `InputError` if `host` is not loopback and `token_hash` is None."""
    if token_hash is None and not is_loopback(host or ""):
        raise InputError(
            t"Serving on {host} would give unauthenticated access to the model. Set "
            t"{TOKEN_VARIABLE} to a long random secret, or serve on 127.0.0.1.",
            code="token_required",
        )
