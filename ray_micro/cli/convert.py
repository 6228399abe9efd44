"""The ``convert`` command."""

import click

from ray_micro.cli.command import Command
from ray_micro.cli.console import print_notes
from ray_micro.cli.reading import ReadingOptions, reading_options
from ray_micro.storage import check_output_file, redact_location


@click.command(cls=Command)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.argument("out")
@reading_options
@click.option("--overwrite", is_flag=True, help="Replace OUT if it exists.")
def convert(files: tuple[str, ...], out: str, reading: ReadingOptions, overwrite: bool) -> None:
    """Save FILE and its annotations as Parquet, for large jobs."""
    from ray_micro.readers.formats.parquet import write_parquet

    input_paths = reading.list_input_paths(*files)
    check_output_file(out, overwrite=overwrite, inputs=input_paths, content="Parquet matrix")
    data = reading.read_files(files)
    print_notes(data.notes)
    write_parquet(data, out, overwrite=overwrite)
    shape = f"{len(data.samples):,} samples x {len(data.genes):,} genes"
    click.echo(f"Wrote {shape} to {redact_location(out)}")
