"""Convert between a `Model` and its file."""

import zipfile
import zlib
from os import PathLike

import numpy as np

from ray_micro import storage
from ray_micro.errors import InputError
from ray_micro.model.archive import MAX_ARCHIVE_BYTES, decode_archive, encode_archive
from ray_micro.model.model import Model

MODEL_FILE_NAME = "model.raymicro"

_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
)


def load_model(location: str | PathLike[str]) -> Model:
    """Load a saved model.

    Parameters
    ----------
    location
        The path or URI of a model file, or of the output directory of ``train`` or ``adapt``.
    """
    file_location = storage.resolve_file_location(location, MODEL_FILE_NAME)
    data = storage.read_bytes(file_location, limit=MAX_ARCHIVE_BYTES)
    return deserialize_model(data, file_location)


def serialize_model(model: Model) -> bytes:
    """Return the file contents for `model`. The same model always gives the same bytes."""
    return encode_archive(model)


def deserialize_model(data: bytes, location: str) -> Model:
    """Parse the file contents `data`, of any released version. Errors name its `location`."""
    name = storage.redact_location(location)
    try:
        model = Model(**decode_archive(data, name))
        # Inconsistent components must fail here, not on a patient's sample.
        with np.errstate(invalid="raise"):
            model.classify(np.arange(len(model.genes))[None])
    except InputError:
        raise
    except _CORRUPTION_ERRORS as error:
        is_zip = data.startswith(b"PK")
        problem = "is truncated or damaged" if is_zip else "is not a model file"
        cause = str(error)
        raise InputError(
            t"{name} {problem} ({cause}). Provide the {MODEL_FILE_NAME} that train wrote, or its "
            t"directory.",
            code="corrupt_model_file" if is_zip else "not_a_model_file",
        ) from error
    return model
