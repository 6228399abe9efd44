"""Options that several commands share, and a helper to group them."""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from ray_micro.workflow.options import JobOptions

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def group_options(parameter_name: str, options_type: type, *options: Decorator) -> Decorator:
    """Return a decorator that adds `options` to a command.

    The command receives the fields of the dataclass `options_type` as one instance, in the
    argument `parameter_name`.
    """

    def add_options(command: Callable[..., None]) -> Callable[..., None]:
        """Return `command` with the group's options added."""

        @functools.wraps(command)
        def invoke_with_group(*args: Any, **kwargs: Any) -> None:
            values = {field.name: kwargs.pop(field.name) for field in fields(options_type)}
            command(*args, **{parameter_name: options_type(**values)}, **kwargs)

        decorated_command: Callable[..., None] = invoke_with_group
        for option in reversed(options):
            decorated_command = option(decorated_command)
        return decorated_command

    return add_options


def _parse_max_genes(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
    if value is None:
        return None
    if value.lower() == "auto":
        return "auto"
    return click.IntRange(min=1).convert(value, parameter, context)


label_option = click.option(
    "--label", metavar="COLUMN", help="Annotation that holds each sample's class label."
)
target_option = click.option(
    "--target", metavar="COLUMN", help="Or the annotation that holds a number to predict."
)
time_option = click.option(
    "--time", metavar="COLUMN", help="Or the annotation that holds follow-up times, for survival."
)
event_option = click.option(
    "--event",
    metavar="COLUMN[=VALUE]",
    help="With --time: whether follow-up ended in the event, and the value that means it did.",
)
classes_option = click.option(
    "--classes",
    metavar="A|NEW=A,B",
    multiple=True,
    help="Keep this class, or merge several under a new name. Repeat it for each class.",
)
group_option = click.option(
    "--group",
    "groups",
    metavar="COLUMN|none",
    help="Patient id. No fold splits a patient's samples. By default, detected by column name.",
)
job_options = group_options(
    "job",
    JobOptions,
    label_option,
    target_option,
    time_option,
    event_option,
    click.option(
        "--horizon",
        type=float,
        metavar="TIME",
        help="Predict the probability of the event by this time, in the unit of --time.",
    ),
    classes_option,
    group_option,
    click.option(
        "--batch",
        "batches",
        metavar="COLUMN|none",
        help="Lab, site or run. Metrics are computed within each batch, and with each left out. "
        "By default, detected by column name.",
    ),
    click.option("--genes", metavar="FILE", help="Restrict the classifier to these genes."),
    click.option(
        "--exclude-genes", metavar="FILE", help="Exclude these genes from the classifier."
    ),
    click.option(
        "--covariate",
        "covariates",
        metavar="COLUMN",
        multiple=True,
        help="Test the incremental value of expression over this covariate, such as age. "
        "Repeatable.",
    ),
    click.option("--positive", metavar="CLASS", help="The positive class."),
    click.option(
        "--sensitivity",
        type=float,
        metavar="S",
        help="Set the decision threshold for this target sensitivity, between 0 and 1.",
    ),
    click.option("--specificity", type=float, metavar="S", help="Or for this target specificity."),
    click.option(
        "--prevalence",
        type=float,
        metavar="P",
        help="Adjust probabilities to this prevalence of the positive class.",
    ),
    click.option(
        "--max-genes",
        metavar="N|auto",
        callback=_parse_max_genes,
        help="Maximum panel size, for one linear formula that needs only its own genes. "
        "auto selects the smallest panel with comparable accuracy.",
    ),
    click.option(
        "--reference-genes",
        type=click.IntRange(0, 1000),
        metavar="N",
        default=0,
        help="Add N housekeeping genes to the panel, selected for high and stable expression.",
    ),
    click.option("--housekeeping", metavar="FILE", help="Or add these housekeeping genes."),
    click.option(
        "--folds",
        type=click.IntRange(min=2),
        default=10,
        help="Outer folds of the nested cross-validation.",
    ),
    click.option("--repeats", type=int, default=1, help="Cross-validation repeats."),
    click.option(
        "--permutations",
        type=click.IntRange(0, 100_000),
        metavar="N",
        default=0,
        help="Rerun the whole analysis on N label permutations, for a p-value.",
    ),
    click.option(
        "--learning-curve",
        is_flag=True,
        help="Rerun on smaller training sets, to see whether more samples are likely to help.",
    ),
    click.option("--seed", type=int, default=0, help="Random seed."),
    click.option(
        "--engine",
        type=click.Choice(["auto", "local", "ray"]),
        default="auto",
        help="Where to run. auto joins a Ray cluster if one is available.",
    ),
    click.option("--config", metavar="FILE", help="YAML settings for preprocessing and steps."),
)
