"""The inputs, options and date of a report."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import date
from itertools import starmap
from typing import Any

from ray_micro.expression import Expression
from ray_micro.messages import format_truncated_list
from ray_micro.model.model import Model
from ray_micro.report.methods_text import name_fitted_method
from ray_micro.storage import InputFile, Location, start_hashing

MAX_LISTED_FILES = 8
MAX_LISTED_FILTERS = 20


@dataclass(frozen=True)
class Provenance:
    """The ISO `date`, the input paths (`data`), the sample filters (`where`) and the `options`.

    `command` is the shell command that repeats the run, or None for a call from Python. `checksums`
    resolves to the SHA-256 of each of `input_files`. Create the instance before the job runs, so
    that hashing overlaps with it.
    """

    date: str
    data: Sequence[str]
    where: Sequence[str]
    options: Sequence[str]
    command: str | None
    input_files: Sequence[InputFile]
    checksums: Future[list[str | None]]

    @classmethod
    def from_expression(
        cls,
        data: Expression,
        options: Sequence[str] = (),
        command: str | None = None,
        /,
        **paths_by_role: Location,
    ) -> Provenance:
        """Record today's date, and start hashing the files of `data` and `paths_by_role`."""
        files = [*data.input_files, *starmap(InputFile.from_location, paths_by_role.items())]
        today = date.today().isoformat()
        return cls(today, data.sources, data.where, options, command, files, start_hashing(files))

    @property
    def input_locations(self) -> list[str]:
        """The absolute path or URI of each input file."""
        return [file.location for file in self.input_files]

    @property
    def inputs(self) -> list[dict[str, str | None]]:
        """The role, path and checksum of each input file. It waits for the hashing to finish."""
        return [
            {"role": file.role, "path": file.name, "sha256": checksum}
            for file, checksum in zip(self.input_files, self.checksums.result(), strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the entries of ``metrics.json``."""
        return {
            "date": self.date,
            "data": self.data,
            "inputs": self.inputs,
            "where": self.where,
            "options": self.options,
            "command": self.command,
        }

    def format_rows(self, model: Model | None) -> dict[str, str]:
        """Return the non-empty fields of the page by label, including those of `model`."""
        # `format_truncated_list` would shorten long paths.
        files = ", ".join(self.data[:MAX_LISTED_FILES])
        if len(self.data) > MAX_LISTED_FILES:
            files += f" and {len(self.data) - MAX_LISTED_FILES:,} more"
        rows = {
            "Data": files or "A matrix in memory",
            "Where": format_truncated_list(self.where, MAX_LISTED_FILTERS),
            "Date": self.date,
            "Options": "" if self.command else " ".join(self.options) or "The defaults",
        }
        if model:
            metadata = model.metadata
            trained = f", trained {metadata.trained}" if metadata.trained else ""
            rows["Model"] = f"{model.fingerprint} ({name_fitted_method(model)}{trained})"
        return {label: text for label, text in rows.items() if text}
