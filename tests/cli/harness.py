"""Run the command line in the test's process."""

from click.testing import CliRunner

from ray_micro.cli import main


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
