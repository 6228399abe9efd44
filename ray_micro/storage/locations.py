"""Parse, resolve and redact locations, which are local paths or URIs."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ray_micro.errors import InputError

Location = str | os.PathLike[str]

_GCS_RETRY_SECONDS = 15  # By default, Google's client retries silently for 15 minutes.
_URI_PREFIX = r"(?i:[\w+]+://|\b(?:s3|gs):/)"  # `Path` collapses a URI's two slashes into one.
# A secret may contain any character, so these patterns prefer removing too much.
_CREDENTIALS = re.compile(
    rf"""({_URI_PREFIX}) (?: [^/?:]*:.*@  # key and secret
                           | [^/?]*@  # token
                           | [^/?:]*:(?!\d+(?![^/?]))(?:[^?]*(?=/)|.*) )  # secret without its @""",
    re.DOTALL | re.VERBOSE,
)
_QUERY = re.compile(rf"({_URI_PREFIX}[^?]*)\?.*", re.DOTALL)
# pyarrow would take part of such a secret for the bucket or the path, and send it to the server.
_MISPLACED_CREDENTIALS = re.compile(r"\w+://[^/?@]*:[^/?@]*(?![^/?])")


def get_scheme(location: Location) -> str:
    """Return the lowercase URI scheme of `location`, or an empty string for a path."""
    match = re.match(rf"\s*({_URI_PREFIX})", os.fspath(location))
    return match[1].rstrip(":/").lower() if match else ""


def resolve_location(location: Location) -> str:
    """Return a URI unchanged, or an absolute path with ``~`` expanded, valid in any process."""
    if get_scheme(location):
        return os.fspath(location)
    # `Path.expanduser` raises for a name such as ``~draft.tsv``.
    return str(Path(os.path.expanduser(location)).absolute())  # noqa: PTH111


def resolve_filesystem(location: Location) -> tuple[Any, str]:
    """Return the pyarrow file system of `location`, and the path within it."""
    from pyarrow import fs

    resolved = resolve_location(location)
    scheme = get_scheme(resolved)
    if not scheme:
        return fs.LocalFileSystem(), resolved
    if scheme in ("gs", "gcs") and "retry_limit_seconds=" not in resolved:
        separator = "&" if "?" in resolved else "?"
        resolved += f"{separator}retry_limit_seconds={_GCS_RETRY_SECONDS}"
    cause = "Malformed scheme or credentials"
    has_bucket = scheme in ("s3", "gs", "gcs")
    if resolved.startswith(f"{scheme}://") and not (
        has_bucket and _MISPLACED_CREDENTIALS.match(resolved)
    ):
        try:
            filesystem, path = fs.FileSystem.from_uri(resolved)
        except ValueError as error:
            cause = str(error).partition(":")[0]  # The rest quotes the URI.
        else:
            return filesystem, path
    name = redact_location(location)
    raise InputError(
        t"{name} is not a valid URI ({cause}). Use scheme://bucket/path, and percent-encode any "
        t"credentials in it, such as / as %2F.",
        code="invalid_uri",
    )


def join_location(directory: Location, name: str) -> str:
    """Append `name` to the path of `directory`, and keep any query string.

    >>> join_location("s3://lab/run/?region=eu-west-1", "genes.tsv")
    's3://lab/run/genes.tsv?region=eu-west-1'
    """
    if not get_scheme(directory):
        return str(Path(directory) / name)
    base, separator, query = os.fspath(directory).partition("?")
    return f"{base.rstrip('/')}/{quote(os.fsencode(name))}{separator}{query}"


def redact_location(location: Location) -> str:
    """Remove the credentials and the query string from any URI in `location`, valid or not.

    >>> redact_location("s3://key:se/cret@lab/study.tsv?token=secret")
    's3://lab/study.tsv'
    """
    return _QUERY.sub(r"\1", _CREDENTIALS.sub(r"\1", os.fspath(location)))
