"""The object tree of an R file as `rdata` parses it, converted on demand.

The converter of `rdata` fails on the promises and functions in Bioconductor objects.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ray_micro.readers.base.column_names import deduplicate_names
from ray_micro.readers.base.redaction import mark_if_numeric
from ray_micro.readers.base.source import Source
from ray_micro.readers.tables import cells

_LATIN_1_FLAG = 4  # in the general-purpose bits of an R string


@dataclass(frozen=True)
class Node:
    """One R object. R's NULL is ``Node()``, which is false."""

    raw: Any = None

    @classmethod
    def from_raw(cls, raw: Any) -> Node:
        """Wrap the parsed object `raw`, resolving references and promises."""
        while raw is not None and raw.info.type.name in ("REF", "PROM"):
            raw = raw.referenced_object if raw.info.type.name == "REF" else raw.value[0]
        return cls(None if raw is None or raw.info.type.name in ("NILVALUE", "SYM") else raw)

    @property
    def type_name(self) -> str:
        """The internal R type, such as REAL, STR, VEC or S4."""
        return "" if self.raw is None else str(self.raw.info.type.name)

    def __bool__(self) -> bool:
        return self.raw is not None

    def __getitem__(self, path: str) -> Node:
        """Return the attribute or slot at `path`, which may be nested, as in ``"a@b"``."""
        if not self:
            return self
        name, _, subpath = path.partition("@")
        attribute = dict(Node.from_raw(self.raw.attributes)._iter_pairs()).get(name, Node())
        return attribute[subpath] if subpath else attribute

    @cached_property
    def members(self) -> dict[str, Node]:
        """The members of a list or an environment. Unnamed members are named by position."""
        if self.type_name == "ENV":
            buckets = Node.from_raw(self.raw.value.hash_table).members.values()
            pairlists = (Node.from_raw(self.raw.value.frame), *buckets)
            return dict(sorted(pair for pairlist in pairlists for pair in pairlist._iter_pairs()))
        if self.type_name != "VEC":
            return dict(self._iter_pairs())
        names = self["names"].to_strings() or [""] * len(self.raw.value)
        return dict(zip(deduplicate_names(names), map(Node.from_raw, self.raw.value), strict=True))

    @property
    def is_numeric(self) -> bool:
        """Whether this is a numeric vector, and not a factor."""
        return self.type_name in ("REAL", "INT") and not self["levels"]

    def to_numbers(self) -> Any:
        """Return the values as a float64 array, with NaN for NA."""
        values = np.ma.filled(self.raw.value.astype(float), np.nan)
        values[np.isnan(values)] = np.nan  # R's NA is a signalling NaN, which makes NumPy warn.
        return values

    def to_strings(self) -> list[str]:
        """Return the values as a text file would have them, or no values for other types."""
        if self.type_name == "STR":
            return list(map(_decode_string, self.raw.value))
        if self.type_name not in ("REAL", "INT", "LGL"):
            return []
        values = [None if value != value else value for value in self.raw.value.tolist()]
        if levels := self["levels"].to_strings():
            return [levels[code - 1] if code else "" for code in values]
        return [
            str(value).upper() if isinstance(value, bool) else cells.format_cell(value)
            for value in values
        ]

    def _iter_pairs(self) -> Iterator[tuple[str, Node]]:
        """Yield the tags and values of a pairlist."""
        node = self
        while node.type_name == "LIST":
            tag = node.raw.tag and (node.raw.tag.referenced_object or node.raw.tag)
            yield _decode_string(tag.value) if tag else "", Node.from_raw(node.raw.value[0])
            node = Node.from_raw(node.raw.value[1])


def parse_objects(source: Source) -> dict[str, Node]:
    """Return the objects of a workspace by name. The one object of an rds file is named ""."""
    try:
        from rdata.parser import parse_data
    except ImportError as error:
        raise source.create_error(
            "R's files need an extra: pip install 'ray-micro[r]'.", code="missing_dependency"
        ) from error
    content = b"".join(source.iter_chunks())
    is_workspace = content.startswith(b"RD")
    extension = ".rda" if is_workspace else ".rds"
    try:
        with warnings.catch_warnings(action="ignore"):
            root = Node.from_raw(parse_data(content, extension=extension).object)
    except MemoryError:
        raise
    except Exception as error:  # A corrupt file raises errors of any type.
        cause = mark_if_numeric(str(error))
        raise source.create_error(
            t"it is not a readable R file ({cause}). Save it again.", code="corrupt_file"
        ) from error
    return root.members if is_workspace else {"": root}


def _decode_string(raw: Any) -> str:
    encoding = "cp1252" if raw.info.gp & _LATIN_1_FLAG else "utf-8"
    return str((raw.value or b"").decode(encoding, "replace").strip())
