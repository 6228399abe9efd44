"""GenePattern CLS: a class label for each column of a matrix, by position."""

from itertools import islice

from ray_micro.expression import Expression
from ray_micro.messages import Message
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.source import Source
from ray_micro.readers.tables.table import NoValuesError, SampleTable


def read_expression(source: Source, options: ReadOptions) -> Expression:
    """Raise `NoValuesError`, because a CLS file has only labels."""
    raise NoValuesError


def read_sample_table(source: Source, options: ReadOptions) -> SampleTable:
    """Read the labels of a CLS file as the column ``label``."""
    lines = source.iter_lines()
    (_, size_line), (class_line_number, class_line) = islice(lines, 2)
    n_samples, n_classes = map(int, size_line.split()[:2])
    source.limits.check_shape(source.name, n_samples, 1)
    classes = class_line[1:].split()
    if len(classes) != n_classes:
        classes = [name.strip() for name in class_line[1:].split("\t") if name.strip()]
    if len(classes) != n_classes:
        raise source.create_error(
            t"expected the names of {n_classes} classes. Write each without spaces.",
            class_line_number,
            code="invalid_header",
        )
    tokens: list[str] = []
    for _, line in lines:
        tokens += line.split()
        if len(tokens) > n_samples:
            break
    label_count = len(tokens)
    if label_count != n_samples or not tokens:
        raise source.create_error(
            t"it declares {n_samples:,} samples but has {label_count:,} labels.",
            code="size_mismatch",
        )
    codes, notes = _resolve_class_codes(source, list(dict.fromkeys(tokens)), classes)
    class_by_code = dict(zip(codes, classes, strict=True))
    labels = [class_by_code[token] for token in tokens]
    return SampleTable(source.name, {"label": labels}, by_position=True, notes=tuple(notes))


def _resolve_class_codes(
    source: Source, tokens: list[str], classes: list[str]
) -> tuple[list[str], list[Message]]:
    """Return the code of each of `classes`, and notes. `tokens` are distinct, in file order."""
    if set(tokens) <= set(classes):
        return classes, []
    indices = [str(index) for index in range(len(classes))]
    if set(tokens) <= set(indices):
        if tokens == sorted(tokens, key=int):
            return indices, []
        first_class = classes[0]
        text = (
            t"In {source.name}, 0 is read as {first_class}, as GenePattern does. GSEA would give "
            t"that name to the first sample: write class names instead of codes to be sure."
        )
        return indices, [Message(text, code="ambiguous_class_codes")]
    if len(tokens) == len(classes) and set(tokens).isdisjoint(classes):
        pairs = format_cells(map(" is ".join, zip(tokens, classes, strict=True)))
        text = t"In {source.name}, classes are named in order of appearance: {pairs}."
        return tokens, [Message(text, code="class_codes_by_order")]
    label_listing = format_cells(tokens)
    class_listing = format_cells(classes)
    raise source.create_error(
        t"its labels ({label_listing}) do not match its classes ({class_listing}).",
        code="unknown_class_codes",
    )
