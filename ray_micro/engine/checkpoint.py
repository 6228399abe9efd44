"""The completed results of a long run, stored so that the same command can resume after a kill."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from hashlib import blake2b
from time import monotonic
from typing import Any

import msgspec
import numpy as np

from ray_micro.errors import InputError
from ray_micro.storage import CheckpointStore

MIN_WRITE_INTERVAL_SECONDS = 5.0  # A shorter run writes nothing.
_DIGEST_BYTES = 12

_logger = logging.getLogger("ray_micro")


def compute_fingerprint(*parts: object) -> str:
    """Return a hexadecimal hash of `parts`: arrays, strings, numbers and containers of them."""
    encoded = msgspec.msgpack.encode(parts, enc_hook=_encode_value)
    return blake2b(encoded, digest_size=_DIGEST_BYTES).hexdigest()


class Checkpoint:
    """Results by key, stored as MessagePack, so that loading them executes no code.

    Parameters
    ----------
    store
        The destination of the files. With None, nothing is stored.
    run_fingerprint
        A hash of the data and settings. Files of other fingerprints are ignored.
    """

    def __init__(self, store: CheckpointStore | None = None, run_fingerprint: str = "") -> None:
        self._store = store
        self._run_fingerprint = run_fingerprint
        self._loaded: dict[str, msgspec.Raw] = {}
        self._unwritten: dict[str, Any] = {}
        self._last_write_time = monotonic()
        for content in store.read_files(run_fingerprint) if store else ():
            with suppress(msgspec.DecodeError):  # The kill may have truncated a file.
                self._loaded |= msgspec.msgpack.decode(content, type=dict[str, msgspec.Raw])
        if self._loaded:
            _logger.warning("Resuming from a checkpoint of %d completed folds.", len(self._loaded))

    def __contains__(self, key: str) -> bool:
        return key in self._loaded

    def get_result[Result](self, key: str, result_type: type[Result]) -> Result:
        """Decode the result that an earlier run stored under `key`."""
        return msgspec.msgpack.decode(self._loaded[key], type=result_type, dec_hook=_decode_array)

    def add_results(self, results: Mapping[str, Any]) -> None:
        """Buffer `results`, and write the buffer at most every `MIN_WRITE_INTERVAL_SECONDS`."""
        if self._store is None:
            return
        self._unwritten |= results
        if not self._unwritten or monotonic() <= self._last_write_time + MIN_WRITE_INTERVAL_SECONDS:
            return
        content = msgspec.msgpack.encode(self._unwritten, enc_hook=_encode_value)
        try:
            self._store.add_file(self._run_fingerprint, content)
        except InputError as error:
            _logger.warning("This run cannot be resumed if it is killed. %s", error)
            self._store = None
        self._unwritten = {}
        self._last_write_time = monotonic()


def _encode_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str):  # msgspec does not encode subclasses, such as `Message`.
        return str(value)
    return value.dtype.str, value.shape, value.tobytes()


def _decode_array(_: Any, encoded: Any) -> Any:
    dtype, shape, content = encoded
    return np.frombuffer(content, dtype).reshape(shape).copy()
