"""The ``train``, ``compare`` and ``demo`` commands."""

from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ray_micro.cli.command import Command
from ray_micro.cli.console import print_notes, show_progress
from ray_micro.cli.invocation import record_provenance
from ray_micro.cli.options import job_options
from ray_micro.cli.reading import ReadingOptions, reading_options
from ray_micro.storage import CheckpointStore, OutputDirectory
from ray_micro.workflow.options import JobOptions

if TYPE_CHECKING:
    from ray_micro.study.study import Study
    from ray_micro.training.plan import Plan

_overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an earlier run in DIR.")


@click.command(cls=Command)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", required=True, help="Directory or URI for the results.")
@_overwrite_option
@click.option(
    "--method",
    default="ensemble",
    help="ensemble, portable, or [selector+][projection+]classifier, such as ttest+svm or pca+knn.",
)
@job_options
@reading_options
def train(
    files: tuple[str, ...],
    out: str,
    overwrite: bool,
    method: str,
    label: str | None,
    job: JobOptions,
    reading: ReadingOptions,
) -> None:
    """Cross-validate and fit a model, and write a report.

    The outcome is a class (--label), a number (--target) or survival (--time and --event).
    Performance is estimated by nested cross-validation. Several files are read as cohorts.
    """
    input_paths = reading.list_input_paths(*files, *job.input_paths.values())
    output_directory = OutputDirectory(out, "train", input_paths, overwrite)
    output_directory.check_writable()
    study, plan = _prepare_job(job, files, reading, label, [method])

    from ray_micro.cli.summary import print_training_summary
    from ray_micro.engine import EngineOptions
    from ray_micro.report.outputs import build_training_files
    from ray_micro.workflow.train import run_training

    provenance = record_provenance(study.data, **job.input_paths)
    engine = EngineOptions(job.engine, owns_process=True)
    checkpoint_store = CheckpointStore(out, command="train")
    with show_progress() as progress:
        run = run_training(study, plan, job.cv, engine, progress, checkpoint_store)
        progress("Writing the report", 1.0)
        output_directory.write_files(build_training_files(run, provenance))
    checkpoint_store.remove_directory()
    print_training_summary(run, out)


@click.command(cls=Command)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="Directory or URI for the tables and the report.")
@_overwrite_option
@click.option(
    "--method",
    "methods",
    multiple=True,
    help="Repeat it for each method. By default, the ensemble and the five papers' methods.",
)
@job_options
@reading_options
def compare(
    files: tuple[str, ...],
    out: str | None,
    overwrite: bool,
    methods: tuple[str, ...],
    label: str | None,
    job: JobOptions,
    reading: ReadingOptions,
) -> None:
    """Rank several methods on the same cross-validation folds."""
    input_paths = reading.list_input_paths(*files, *job.input_paths.values())
    output_directory = OutputDirectory(out, "compare", input_paths, overwrite) if out else None
    if output_directory:
        output_directory.check_writable()
    study, plan = _prepare_job(job, files, reading, label, methods)

    from ray_micro.cli.summary import print_comparison_summary
    from ray_micro.engine import EngineOptions
    from ray_micro.report.outputs import build_comparison_files
    from ray_micro.workflow.compare import compare_methods

    provenance = record_provenance(study.data, **job.input_paths)
    engine = EngineOptions(job.engine, owns_process=True)
    checkpoint_store = CheckpointStore(out, command="compare") if out else None
    with show_progress() as progress:
        comparison = compare_methods(study, plan, job.cv, engine, progress, checkpoint_store)
    if output_directory and checkpoint_store:
        output_directory.write_files(build_comparison_files(comparison, provenance))
        checkpoint_store.remove_directory()
    print_comparison_summary(comparison, out)


@click.command(cls=Command)
@click.option(
    "--out", metavar="DIR", help="Directory for the results. By default, a new subdirectory."
)
@_overwrite_option
def demo(out: str | None, overwrite: bool) -> None:
    """Train on the bundled Golub leukaemia data, on embedded Ray."""
    data_directory = Path(__file__).parents[1] / "demo"
    default_names = chain(["ray-micro-demo"], (f"ray-micro-demo-{suffix}" for suffix in count(2)))
    click.echo("Classifying ALL versus AML in the samples of Golub et al. (1999).", err=True)
    click.get_current_context().invoke(
        train,
        files=[str(data_directory / "golub.tsv.gz")],
        samples=str(data_directory / "samples.tsv"),
        out=out or next(name for name in default_names if not Path(name).exists()),
        overwrite=overwrite,
        engine="ray",
    )


def _prepare_job(
    job: JobOptions,
    files: Sequence[str],
    reading: ReadingOptions,
    label: str | None,
    methods: Sequence[str],
) -> tuple[Study, Plan]:
    """Read and validate the study, print its notes, and plan `methods` for it."""
    job.choose_target(label)
    job.make_plan(methods, 1)  # Reject invalid settings before the slower read.
    data = reading.read_files(files)
    print_notes(data.notes)
    study = job.build_study(data, label)
    print_notes(study.data.notes[len(data.notes) :])
    return study, job.make_plan(methods, len(study.data.genes), study.housekeeping_columns)
