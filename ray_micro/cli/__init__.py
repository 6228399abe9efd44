"""The ``ray-micro`` command. Heavy libraries are imported inside commands, to keep help fast."""

import click

from ray_micro import __version__
from ray_micro.cli.adapt import adapt
from ray_micro.cli.command import CommandGroup
from ray_micro.cli.convert import convert
from ray_micro.cli.export import export_model
from ray_micro.cli.inspect import inspect
from ray_micro.cli.predict import predict
from ray_micro.cli.serve import serve
from ray_micro.cli.train import compare, demo, train


@click.group(
    cls=CommandGroup,
    commands=[demo, inspect, train, compare, predict, adapt, export_model, convert, serve],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__)
def main() -> None:
    """Train, cross-validate and deploy classifiers on gene-expression data."""
