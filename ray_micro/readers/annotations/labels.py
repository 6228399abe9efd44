"""Select and derive annotations, filter samples, and resolve class labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ray_micro.errors import InputError
from ray_micro.expression import Expression
from ray_micro.messages import Message, format_truncated_list
from ray_micro.readers.annotations.study_design import parse_patient_ids
from ray_micro.readers.base import column_names
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.tables import cells
from ray_micro.readers.tables.clinical import move_to_annotations

_INTEGER_AS_FLOAT = re.compile(r"(-?\d+)[.,]0+")
_MAX_CLASSES = 30
_MIN_PATIENTS = 5
_MAX_SAMPLES_PER_PATIENT = 6


def get_annotation(data: Expression, name: str, option: str) -> list[str | None]:
    """Return the annotation `name`, with None where missing. Errors name the `option`."""
    return list(data.fields[resolve_column(data, name, option)])


def resolve_column(data: Expression, name: str, option: str) -> str:
    """Return the annotation that `name` refers to, in any letter case."""
    if name not in data.fields and name in data.genes:
        raise InputError(
            t"{option}: '{name}' is numeric and was read as a gene. "
            t"Add `annotation_columns` '{name}' to read it as an annotation.",
            code="annotation_read_as_gene",
        )
    if not data.fields:
        raise InputError(
            t"{option}: there is no column '{name}', because the samples have no annotations. "
            t"Pass a sample table with `samples`.",
            code="no_annotations",
        )
    return column_names.resolve_choice(name, data.fields, option)


def extract_annotations(data: Expression, rules: Sequence[str]) -> Expression:
    """Add an annotation for each NEW=COLUMN:PATTERN in `rules`. COLUMN ``sample`` is the ids."""
    for rule in rules:
        data = _extract_annotation(data, rule)
    return data


def _extract_annotation(data: Expression, rule: str) -> Expression:
    name, _, expression = rule.partition("=")
    columns: dict[str, Sequence[str | None]] = {"sample": data.samples, **data.fields}
    # A column name may itself contain a colon, so the longest matching name is used.
    matching_columns = (column for column in columns if expression.startswith(f"{column}:"))
    column = max(matching_columns, key=len, default=expression.partition(":")[0])
    pattern = expression[len(column) + 1 :]
    if not (name.strip() and pattern):
        raise InputError(
            t"`extract` {rule}: expected NEW=COLUMN:PATTERN, such as 'patient=title:P[0-9]+'.",
            code="invalid_extract_rule",
        )
    texts = columns[column_names.resolve_choice(column, columns, "`extract`")]
    try:
        regex = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        cause = str(error)
        raise InputError(
            t"`extract`: {pattern} is not a valid regular expression: {cause}.",
            code="invalid_extract_pattern",
        ) from None
    matches = (regex.search(text or "") for text in texts)
    values = [(match and match[min(regex.groups, 1)]) or None for match in matches]
    if not any(values):
        examples = format_cells(filter(None, texts))
        raise InputError(
            t"`extract`: {pattern} matches none of {examples}.", code="extract_pattern_unmatched"
        )
    data = replace(data, fields={**data.fields, name.strip(): values})
    unmatched = [sample for sample, value in zip(data.samples, values, strict=True) if not value]
    if unmatched:
        sample_count = len(unmatched)
        samples = format_truncated_list(unmatched)
        data = data.add_notes(
            Message(
                t"{pattern} finds no {name} for {sample_count:,} of the samples: {samples}.",
                code="extract_incomplete",
            )
        )
    return data


def select_samples(data: Expression, where: Sequence[str]) -> Expression:
    """Keep the samples that meet the COLUMN=VALUE conditions in `where`.

    Conditions on the same column are combined by OR, and on different columns by AND.
    """
    allowed_values: dict[str, set[str]] = {}
    for condition in where:
        name, separator, value = map(str.strip, condition.partition("="))
        if not separator:
            raise InputError(
                t"`where` {condition}: expected COLUMN=VALUE, such as split=train.",
                code="invalid_condition",
            )
        column = resolve_column(data, name, "`where`")
        available = dict.fromkeys(filter(None, data.fields[column]))
        value = column_names.resolve_choice(value, available, f"`where` {column}", kind="value")
        key = column_names.normalize_value(value)
        variants = format_truncated_list(
            text
            for text in available
            if text != value and column_names.normalize_value(text) == key
        )
        if variants:
            data = data.add_notes(
                Message(
                    t"`where` {column}={value} excludes the samples spelled {variants}.",
                    code="condition_excludes_variants",
                )
            )
        allowed_values.setdefault(column, set()).add(value)
    sample_count = len(data.samples)
    indices = [
        i
        for i in range(sample_count)
        if all(data.fields[column][i] in values for column, values in allowed_values.items())
    ]
    conditions = format_truncated_list(where)
    if not indices:
        raise InputError(
            t"`where`: no sample meets all of {conditions}. Remove a condition.",
            code="no_samples_selected",
        )
    if excluded_count := sample_count - len(indices):
        data = data.add_notes(
            Message(
                t"Excluded {excluded_count:,} of {sample_count:,} samples by `where` {conditions}.",
                code="samples_filtered",
            )
        )
    return data.take(indices)


def get_condition_column(condition: str) -> str:
    """Return the case-folded column name of a COLUMN=VALUE `condition`."""
    return condition.partition("=")[0].strip().casefold()


def find_label_candidates(data: Expression) -> list[str]:
    """Return the annotations that could be the label: few classes, averaging 2 or more samples."""
    candidates = [
        name
        for name, column in data.fields.items()
        if name not in column_names.DESIGN
        and not parse_patient_ids(name, column)
        and 2 <= len(counts := Counter(filter(None, column))) <= _MAX_CLASSES
        and 2 * len(counts) <= counts.total()
    ]
    return _prefer_non_batch_columns(candidates)


def _prefer_non_batch_columns(names: list[str]) -> list[str]:
    return [name for name in names if name not in column_names.BATCH] or names


def find_patient_candidates(data: Expression) -> list[str]:
    """Return the annotations that could group the samples by patient."""
    return [name for name, column in data.fields.items() if _is_patient_candidate(name, column)]


def _is_patient_candidate(name: str, column: Sequence[str | None]) -> bool:
    counts = Counter(filter(None, column))
    if len(counts) == counts.total():
        return False
    # Patients have a few samples each, and their ids are rarely bare numbers.
    resembles_patient_ids = (
        len(counts) >= _MIN_PATIENTS
        and max(counts.values()) <= _MAX_SAMPLES_PER_PATIENT
        and all(column)
        and all(map(cells.is_text, counts))
        and name not in column_names.BATCH
    )
    return resembles_patient_ids or bool(parse_patient_ids(name, column))


def choose_labels(
    data: Expression, *, label: str | None = None, classes: Sequence[str] = ()
) -> tuple[Expression, list[str], str]:
    """Return the labelled samples of `data`, their classes, and the name of the label column.

    Parameters
    ----------
    data
        The samples and their annotations.
    label
        The label column. The default is the one named label or class, or else the only candidate.
    classes
        The classes to keep: ``"A"`` keeps one, and ``"early=I,II"`` merges several under a new
        name. The default keeps all but ``unknown``.
    """
    data = move_columns_to_annotations(data, [label] if label else [])
    column = _infer_label_column(data) if label is None else resolve_column(data, label, "`label`")
    texts = data.fields[column] if classes else _normalize_labels(data.fields[column])
    counts = Counter(filter(None, texts))
    if not counts:
        raise InputError(
            t"Column '{column}' is empty. Name another with `label`.", code="empty_label_column"
        )
    if classes:
        class_by_label = _parse_classes(classes, counts)
    else:
        _check_label_spellings(column, counts)
        class_by_label = {text: text for text in counts}

    notes = []
    if label is None and column not in column_names.LABEL:
        notes.append(
            Message(t"The label is '{column}', the only candidate.", code="label_inferred")
        )
    if unlabelled := [sample for sample, text in zip(data.samples, texts, strict=True) if not text]:
        sample_count = len(unlabelled)
        samples = format_truncated_list(unlabelled)
        notes.append(
            Message(
                t"Excluded {sample_count:,} without a label in '{column}': {samples}.",
                code="unlabelled_samples",
            )
        )
    merged_classes = "; ".join(
        f"{text} as {name}" for text, name in class_by_label.items() if text != name
    )
    if merged_classes:
        notes.append(Message(t"`classes` counts {merged_classes}.", code="classes_merged"))
    excluded_classes = format_truncated_list(
        (f"{text} ({count:,})" for text, count in counts.items() if text not in class_by_label), 10
    )
    if excluded_classes:
        notes.append(
            Message(
                t"Excluded, because `classes` does not name them: {excluded_classes}.",
                code="classes_excluded",
            )
        )
    labels = {i: class_by_label[text] for i, text in enumerate(texts) if text in class_by_label}
    return data.take(list(labels)).add_notes(*notes), list(labels.values()), column


def _normalize_labels(texts: Sequence[str | None]) -> list[str | None]:
    """Replace ``unknown`` with None, and a label such as ``1.0`` with ``1`` if both occur."""
    labels = set(texts)
    integers = {
        text: match[1]
        for text in labels
        if (match := _INTEGER_AS_FLOAT.fullmatch(text or "")) and match[1] in labels
    }
    return [
        None if str(text).casefold() == "unknown" else integers.get(text, text) for text in texts
    ]


def read_labels(
    data: Expression, label: str | None, classes: Sequence[str], training_label: str | None
) -> tuple[list[str | None], str]:
    """Return the class of every sample, or None if it has none, and the label column's name.

    `label` defaults to `training_label`, the model's label column, if `data` has that column.
    """
    column = label or (training_label if training_label in data.fields else None)
    labelled_data, labels, column = choose_labels(data, label=column, classes=classes)
    label_by_sample = dict(zip(labelled_data.samples, labels, strict=True))
    return [label_by_sample.get(sample) for sample in data.samples], column


def move_columns_to_annotations(data: Expression, names: Sequence[str]) -> Expression:
    """Move those of `names` that were read as genes from the matrix to the annotations."""
    for name in names:
        if isinstance(name, str) and name in data.genes:
            data = _move_gene_to_annotations(data, name)
    return data


def _move_gene_to_annotations(data: Expression, name: str) -> Expression:
    """Move column `name`, which would leak the label, unless an annotation `name` differs."""
    other_fields = {key: column for key, column in data.fields.items() if key != name}
    moved_data = move_to_annotations(replace(data, fields=other_fields), [data.genes.index(name)])
    texts = moved_data.fields[name]
    return moved_data if list(data.fields.get(name, texts)) == texts else data


def _infer_label_column(data: Expression) -> str:
    if not data.fields:
        raise InputError(
            "The samples have no labels. Pass a sample table with `samples`, or name a column of "
            "the matrix with `label`.",
            code="no_labels",
        )
    non_design_names = [name for name in data.fields if name not in column_names.DESIGN]
    candidates = (
        [name for name in data.fields if name in column_names.LABEL]
        or find_label_candidates(data)
        or _prefer_non_batch_columns(non_design_names)
    )
    if len(candidates) != 1:
        columns = format_cells(candidates or data.fields, 30)
        raise InputError(
            t"The label column is ambiguous. Name one with `label`: {columns}.",
            code="ambiguous_label_column",
        )
    return candidates[0]


def _check_label_spellings(column: str, counts: Counter[str]) -> None:
    """Raise if labels differ only in case: Tumour and tumour are one class, AA and Aa are two."""
    first_spellings: dict[str, str] = {}
    for text in counts:
        first = first_spellings.setdefault(column_names.normalize_value(text), text)
        if first != text:
            raise InputError(
                t"Column '{column}' has the labels '{first}' and '{text}', which differ only in "
                t"letter case or spaces. Correct the table, or list the classes with `classes`: "
                t"'{first}={first},{text}' merges the two, and naming each keeps them separate.",
                code="ambiguous_label_spelling",
            )


def _parse_classes(classes: Sequence[str], counts: Counter[str]) -> dict[str, str]:
    """Map each label that `classes` names, among the keys of `counts`, to its class."""
    class_by_label: dict[str, str] = {}
    for specification in classes:
        merged_name = ""
        members = specification
        if "=" in specification and specification not in counts:
            merged_name, _, members = map(str.strip, specification.partition("="))
        for member in _split_labels(members, counts):
            label = column_names.resolve_choice(member, counts, "`classes`", kind="label")
            class_name = merged_name or label
            if class_by_label.setdefault(label, class_name) != class_name:
                raise InputError(
                    t"`classes` puts '{label}' in two classes. Name it once.",
                    code="label_in_two_classes",
                )
    return class_by_label


def _split_labels(text: str, counts: Counter[str]) -> list[str]:
    """Split `text` at commas, except those that are part of a label in `counts`."""
    tokens = text.split(",")
    labels = []
    while tokens:
        lengths = range(len(tokens), 0, -1)
        length = next((n for n in lengths if ",".join(tokens[:n]).strip() in counts), 1)
        labels.append(",".join(tokens[:length]).strip())
        del tokens[:length]
    return labels
