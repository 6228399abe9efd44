"""The exception that invalid input raises."""

import platform
from functools import partial
from string.templatelib import Template
from typing import Any

from ray_micro.messages import Message


class InputError(ValueError):
    """Invalid input. Its `message` gives the location, the cause and the remedy.

    The message names an argument as Python does, in backticks. The command line substitutes the
    corresponding option.
    """

    def __init__(self, message: Template | str, *, code: str) -> None:
        self.message = Message(message, code=code)
        super().__init__(self.message)

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers return errors by pickle, whose default omits keyword arguments.
        return partial(type(self), code=self.code), (self.message.template,), self.__dict__

    def __str__(self) -> str:
        return str(self.message)

    @property
    def code(self) -> str:
        """A stable identifier of the cause, such as ``too_many_samples``."""
        return self.message.code


def check_platform() -> None:
    """Raise `InputError` on native Windows, whose paths and processes are not supported."""
    if platform.system() == "Windows":
        raise InputError(
            "ray-micro runs on Linux and on Apple silicon. On Windows, install it within WSL 2.",
            code="unsupported_platform",
        )
