"""Read and write local paths and s3://, gs:// and file:// URIs, with overwrite protection."""

from ray_micro.storage.checkpoint_store import CheckpointStore
from ray_micro.storage.checksums import InputFile, start_hashing
from ray_micro.storage.locations import (
    Location,
    get_scheme,
    join_location,
    redact_location,
    resolve_filesystem,
    resolve_location,
)
from ray_micro.storage.manifest import MANIFEST_NAME
from ray_micro.storage.reading import (
    get_relative_path,
    is_directory,
    read_bytes,
    resolve_file_location,
)
from ray_micro.storage.writing import (
    OutputDirectory,
    check_output_file,
    open_output_file,
    write_file,
)

__all__ = [
    "MANIFEST_NAME",
    "CheckpointStore",
    "InputFile",
    "Location",
    "OutputDirectory",
    "check_output_file",
    "get_relative_path",
    "get_scheme",
    "is_directory",
    "join_location",
    "open_output_file",
    "read_bytes",
    "redact_location",
    "resolve_file_location",
    "resolve_filesystem",
    "resolve_location",
    "start_hashing",
    "write_file",
]
