"""Format errors and notes for HTTP clients."""

import re
from pathlib import Path

from ray_micro.messages import ARGUMENT_PATTERN, Message, replace_arguments_with_options

_SCALE_PATTERN = re.compile(r"`scale` (ct|expression)\b")
_COMMAND_PATTERN = re.compile(r"`(ray-micro [^`]+)`")
_CONVERT_HINT = (
    "Options that start with -- belong to the command ray-micro convert: run it on the file, and "
    "upload its output."
)


def format_message(message: str, upload_directory: Path | None = None) -> str:
    """Return `message` without markup, and with its `Sensitive` fields redacted.

    For a reader's message about files in `upload_directory`, paths become relative to that
    directory, and Python's arguments become the options of ``convert``.
    """
    text = message.to_redacted_text() if isinstance(message, Message) else message
    text = _SCALE_PATTERN.sub(r"scale=\1", _COMMAND_PATTERN.sub(r"\1", text))
    if upload_directory is None:
        return ARGUMENT_PATTERN.sub(r"\1", text)
    text = text.replace(f"{upload_directory}/", "").replace(str(upload_directory), "the upload")
    hint = f" {_CONVERT_HINT}" if ARGUMENT_PATTERN.search(text) else ""
    return replace_arguments_with_options(text) + hint
