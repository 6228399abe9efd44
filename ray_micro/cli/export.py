"""The ``export`` command."""

import shlex

import click

from ray_micro.cli.command import Command
from ray_micro.cli.console import print_notes, sanitize_text
from ray_micro.messages import Message
from ray_micro.storage import OutputDirectory, redact_location, resolve_file_location

_LIMITS_NOTE = Message(
    "predict.R has no status column. It does not check for a class that was not in training, an "
    "uncertain call, a low sequencing depth or a dye swap, as ray-micro predict does.",
    code="export_lacks_checks",
)


@click.command("export", cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.option("--out", metavar="DIR", required=True, help="Directory or URI for the two files.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export in DIR.")
def export_model(model_path: str, out: str, overwrite: bool) -> None:
    """Write a linear model as coefficients.tsv, and as predict.R, which needs only base R."""
    from ray_micro.model.serialization import MODEL_FILE_NAME, load_model
    from ray_micro.report.export.script import SCRIPT_NAME, build_export_files

    model_file = resolve_file_location(model_path, MODEL_FILE_NAME)
    output_directory = OutputDirectory(out, "export", [model_file], overwrite)
    output_directory.check_writable()
    model = load_model(model_path)
    files = build_export_files(model)
    output_directory.write_files(files)
    print_notes([*model.training_warnings, _LIMITS_NOTE])
    click.echo(f"Wrote {' and '.join(files)}, for {len(model.domains[-1].columns):,} genes.")
    if model.metadata.adapted:
        click.echo("The coefficients are those of the latest adaptation.")
    script_path = shlex.quote(f"{redact_location(out).rstrip('/')}/{SCRIPT_NAME}")
    click.echo(sanitize_text(f"Next: Rscript {script_path} NEW_SAMPLES.tsv"))
