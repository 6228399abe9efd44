"""The ``serve`` command."""

import click

from ray_micro.cli.command import Command
from ray_micro.storage import redact_location

_DEFAULT_MAX_REPLICAS = 4


@click.command(cls=Command)
@click.argument("model")
@click.option(
    "--host", default="127.0.0.1", help="Address to bind. A non-loopback one requires a token."
)
@click.option("--port", type=click.IntRange(1, 65535), default=8000, help="Port to listen on.")
@click.option("--route", default="/", help="Route prefix, to share a cluster with other apps.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="NAME=VALUE",
    help="min_replicas, max_replicas, max_body_mb, max_samples, max_requests or timeout_s.",
)
def serve(model: str, host: str, port: int, route: str, assignments: tuple[str, ...]) -> None:
    """Serve MODEL as an HTTP API and a web page.

    MODEL is a model file, or the output directory of train. If RAY_MICRO_TOKEN is set, clients
    must send it as a bearer token.
    """
    from pydantic import ValidationError

    from ray_micro.engine import count_cores
    from ray_micro.serve.launch import run_server
    from ray_micro.serve.settings import Settings

    values: dict[str, object] = {"max_replicas": min(_DEFAULT_MAX_REPLICAS, count_cores())}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        values[name] = value
    try:
        settings = Settings.model_validate(values | {"model": model})
    except ValidationError as error:
        first_error = error.errors()[0]
        message = f"{first_error['loc'][0]}: {first_error['msg']}"
        raise click.BadParameter(message, param_hint="--set") from None
    model_name = redact_location(model)
    run_server(
        settings,
        host=host,
        port=port,
        route=f"/{route.strip('/')}",
        on_ready=lambda url: click.echo(
            f"Serving {model_name} at {url} (Ctrl-C stops it)", err=True
        ),
    )
