"""All uses of Ray's private API, each with its reason.

By default, Ray listens on every interface, queries cloud metadata addresses and, under ``uv run``,
uploads the working directory. Some of that has no setting. A patch of the wrong target would fail
silently, so a private Ray starts only on `RAY_VERSION`, against which the patches were checked.
Importing this module does not import Ray.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

from ray_micro.errors import InputError

RAY_VERSION = "2.61.0"

# If Ray starts with these variables, each of its workers first runs `confine_serve_worker`.
CONFINED_WORKER_ENVIRONMENT = {
    "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": f"{__name__}.confine_serve_worker"
}

_DATA_POLL_SECONDS = 1.0
_STORE_NAMESPACE = "ray_micro"


def check_version(installed_version: str) -> None:
    """Raise `InputError` unless `installed_version` is `RAY_VERSION`."""
    if installed_version != RAY_VERSION:
        raise InputError(
            t"Ray {installed_version} is installed, but only Ray {RAY_VERSION} can be confined to "
            t"this machine. Run: pip install 'ray[data,serve]=={RAY_VERSION}'",
            code="unsupported_ray_version",
        )


def connect_driver(**options: Any) -> None:
    """Call ``ray.init(**options)`` without the uv upload and without Ray's SIGTERM handler."""
    import ray

    with (
        # Privacy: the working directory may hold patient data. Ray reads the variable at import.
        mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Correctness: Ray's handler would replace the one that stops the private cluster.
        mock.patch("ray._private.utils.set_sigterm_handler"),
    ):
        ray.init(**options)


@contextmanager
def use_loopback_address() -> Iterator[None]:
    """Make Ray report 127.0.0.1 as the address of this process."""
    # Privacy: RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER has the same effect, but is read only at import.
    with mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
        yield


def start_private_node(
    directory: str, process_group: int, *, max_memory_bytes: float, **options: Any
) -> None:
    """Start Ray without a dashboard, with files in `directory` and processes in `process_group`."""
    from ray._private import services, utils

    popen_in_group = partial(services.ConsolePopen, process_group=process_group)
    free_bytes = int(min(utils.estimate_available_memory(), max_memory_bytes))
    with (
        # Correctness: Ray sizes its object store by this, and ignores a nested cgroup's limit.
        mock.patch.object(utils, "estimate_available_memory", return_value=free_bytes),
        # Correctness: Ray's agents outlive a killed driver unless their group is signalled.
        mock.patch.object(services, "ConsolePopen", popen_in_group),
        # Privacy: the API server probes metadata addresses, even with include_dashboard=False.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        # Privacy: Ray's default directory, to which it spills objects, is world-accessible.
        connect_driver(address="local", include_dashboard=False, _temp_dir=directory, **options)


def reload_authentication() -> None:
    """Make Ray reread the authentication mode and token from the environment."""
    # Privacy: Ray caches them, so a private Ray would have no token, or an earlier one.
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def confine_serve_worker() -> None:
    """In a private Ray's worker, bind Serve's internal ports to loopback and hide its files."""
    import ray

    directory = ray.get_runtime_context().get_temp_dir()
    os.environ.update(
        TMPDIR=directory,  # Uploads are spooled there.
        RAY_SERVE_HAPROXY_CONFIG_FILE_LOC=f"{directory}/haproxy.cfg",
        RAY_SERVE_HAPROXY_SERVER_STATE_BASE=directory,
        RAY_SERVE_HAPROXY_SERVER_STATE_FILE=f"{directory}/state",
        RAY_SERVE_HAPROXY_SOCKET_PATH=f"{directory}/a",  # Socket paths must be short.
        RAY_SERVE_HAPROXY_EXPORTER_SOCKET_PATH=f"{directory}/e",
    )
    from ray._common.tls_utils import add_port_to_grpc_server
    from ray._private.utils import set_kill_on_parent_death_linux

    # Correctness: HAProxy would outlive SIGKILL, and keep the port.
    create_subprocess = partial(
        asyncio.create_subprocess_exec, preexec_fn=set_kill_on_parent_death_linux
    )
    mock.patch("asyncio.create_subprocess_exec", create_subprocess).start()
    # Privacy: the metrics server and each replica's gRPC server listen on every interface.
    mock.patch("ray.serve._private.haproxy.start_metrics_wsgi_server", return_value=None).start()
    mock.patch(
        "ray.serve._private.replica.add_port_to_grpc_server",
        lambda server, _: add_port_to_grpc_server(server, "127.0.0.1:0"),
    ).start()


def get_serve_address() -> tuple[str, int] | None:
    """Return the host and port that Serve's applications share, or None if it is not running."""
    # Privacy: the host determines whether a token is required, and only the dashboard reports it.
    client = _get_serve_client()
    return None if client is None else (client.http_config.host or "", client.http_config.port)


def get_serve_routes() -> set[str]:
    """Return the route prefixes of the running Serve applications."""
    # Correctness: ``serve.status`` omits them, and a route that is in use must be rejected.
    applications = _get_serve_client().get_serve_details()["applications"]
    return {application["route_prefix"] for application in applications.values()}


# Speed: the cluster's key-value store outlives replicas, and needs no process, as an actor would.
def put_shared_value(key: str, value: bytes) -> None:
    """Store `value` under `key`, for any process of the cluster to read."""
    from ray.experimental.internal_kv import _internal_kv_put

    _internal_kv_put(key, value, namespace=_STORE_NAMESPACE)


def list_shared_values(key_prefix: str) -> list[bytes]:
    """Return the stored values whose keys start with `key_prefix`."""
    from ray.experimental.internal_kv import _internal_kv_get, _internal_kv_list

    keys = _internal_kv_list(key_prefix, namespace=_STORE_NAMESPACE)
    return [_internal_kv_get(key, namespace=_STORE_NAMESPACE) for key in keys]


def delete_shared_values(key_prefix: str) -> None:
    """Delete the stored values whose keys start with `key_prefix`."""
    from ray.experimental.internal_kv import _internal_kv_del

    _internal_kv_del(key_prefix, del_by_prefix=True, namespace=_STORE_NAMESPACE)


def _get_serve_client() -> Any:
    from ray.serve.context import _get_global_client

    return _get_global_client(raise_if_no_controller_running=False)


def to_block(columns: dict[str, Any]) -> Any:
    """Convert the arrays in `columns` to one dataset block, as ``map_batches`` does."""
    # Correctness: ``from_numpy`` accepts one column, and a block also needs its gene indices.
    from ray.data.block import BlockAccessor

    return BlockAccessor.batch_to_block(columns)


def iterate_block_refs(dataset: Any) -> Iterator[Any]:
    """Execute `dataset`, and yield each output block's reference in order, as it completes."""
    from ray.data._internal.execution import streaming_executor_state

    # Speed: ten polls a second are a third of the driver's work. The last block still ends a wait.
    # Ray 2.55 hard-codes the interval, so there `create` turns the patch into a no-op.
    with mock.patch.object(
        streaming_executor_state,
        "WAIT_FOR_TASK_COMPLETION_TIMEOUT_S",
        _DATA_POLL_SECONDS,
        create=True,
    ):
        # Speed: ``to_arrow_refs`` waits for all blocks, and the other iterators fetch them.
        for bundle in dataset.iter_internal_ref_bundles():
            yield from bundle.block_refs


@contextmanager
def use_data_settings() -> Iterator[None]:
    """Set the `DataContext` that new datasets copy, and restore the caller's afterwards."""
    from ray.data import DataContext

    # These are settings, not patches, but Ray may change them in any release.
    context = DataContext.get_current().copy()
    context.target_max_block_size = None  # Splitting a block could split a tile.
    # Submit all blocks at once. Otherwise a core idles until the next poll, and results queue.
    context.set_config("backpressure_policies.enabled", [])
    context.execution_options.preserve_order = True  # Adjacent blocks are then merged first.
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    with DataContext.current(context):
        yield
