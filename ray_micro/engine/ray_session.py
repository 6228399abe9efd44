"""Connect to an existing Ray cluster, or run a private one for the duration of a block."""

import logging
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from ray_micro.engine.environment import (
    count_cores,
    is_cluster_available,
    is_ray_connected,
    measure_cgroup_free_bytes,
)
from ray_micro.engine.ray_internals import (
    check_version,
    connect_driver,
    reload_authentication,
    start_private_node,
    use_loopback_address,
)
from ray_micro.errors import InputError, check_platform
from ray_micro.storage import redact_location

# Ray appends about 70 bytes to its temporary directory, and a socket path may have at most 103.
_MAX_DIRECTORY_PATH_BYTES = 30
_SIGNAL_EXIT_CODE_OFFSET = 128
_LOGGING_OPTIONS = {"logging_level": logging.ERROR, "log_to_driver": False}
# A disconnected host closes no connection, and by default Ray waits seven minutes for its tasks.
_KEEPALIVE_ENVIRONMENT = {
    "RAY_grpc_client_keepalive_time_ms": "15000",
    "RAY_grpc_client_keepalive_timeout_ms": "15000",
}
_THREADED_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "NUMBA")
# Ray's agents outlive a driver that gets SIGKILL. The script then reads EOF instead of a line.
# Process id 0 addresses the script's process group.
_CLEANUP_SCRIPT = """
trap "" TERM HUP
read -r line || { kill -s TERM 0; sleep 3; }
rm -rf -- "$@"
kill -s KILL 0
"""


@contextmanager
def open_ray_session() -> Iterator[None]:
    """Connect to Ray for the duration of a ``with`` block, and stop only what was started here.

    A private Ray gets the cores that this process may use. Its object store gets 30% of the
    memory that this process may allocate, up to ``RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES``.
    """
    if is_ray_connected():
        yield
        return
    with ExitStack() as cleanup:
        _install_sigterm_handler(cleanup)
        if is_cluster_available():
            _join_cluster(cleanup)
        else:
            _start_private_cluster(cleanup)
        _install_sigterm_handler(cleanup)  # Connecting has installed a handler that aborts.
        yield


def _install_sigterm_handler(cleanup: ExitStack) -> None:
    """Raise `SystemExit` on SIGTERM, until `cleanup` restores the previous handler."""
    if threading.current_thread() is threading.main_thread():
        previous_handler = signal.signal(
            signal.SIGTERM, lambda number, _: sys.exit(_SIGNAL_EXIT_CODE_OFFSET + number)
        )
        cleanup.callback(signal.signal, signal.SIGTERM, previous_handler or signal.SIG_DFL)


def _join_cluster(cleanup: ExitStack) -> None:
    import ray
    from ray.exceptions import AuthenticationError

    address = redact_location(os.environ["RAY_ADDRESS"])
    prefix = t"Cannot join the Ray cluster at RAY_ADDRESS={address}:"
    if "://" in address:
        raise InputError(
            t"{prefix} that is an address for job submission or Ray Client. Run this command "
            t"through `ray job submit`, or on a node with RAY_ADDRESS=auto, or unset RAY_ADDRESS "
            t"to run on this machine.",
            code="unsupported_cluster_address",
        )
    cleanup.callback(ray.shutdown)
    try:
        with mock.patch.dict(os.environ, _KEEPALIVE_ENVIRONMENT | os.environ):
            connect_driver(**_LOGGING_OPTIONS)
    except (ConnectionError, AuthenticationError, ValueError) as error:
        cause = str(error)
        raise InputError(
            t"{prefix} {cause} Check the address and the token, or unset RAY_ADDRESS to run on "
            t"this machine.",
            code="cluster_unreachable",
        ) from error
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        if "Version mismatch" not in cause:  # Ray has no exception type for it.
            raise
        raise InputError(
            t"{prefix} {cause} Install ray-micro with the cluster's Python and its version of Ray.",
            code="cluster_version_mismatch",
        ) from error


def _start_private_cluster(cleanup: ExitStack) -> None:
    check_platform()
    check_version(version("ray"))
    directory, process_group = cleanup.enter_context(_start_cleanup_process())
    cleanup.callback(reload_authentication)
    # Ray's processes inherit these variables. The caller's environment is restored afterwards.
    with mock.patch.dict(os.environ):
        import ray

        os.environ.update(
            {f"{library}_NUM_THREADS": "1" for library in _THREADED_LIBRARIES},
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
            RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Despite its name: listen on loopback only.
            RAY_USAGE_STATS_ENABLED="0",
            RAY_process_group_cleanup_enabled="0",  # Workers must stay in `process_group`.
        )
        reload_authentication()
        cleanup.enter_context(use_loopback_address())
        cleanup.callback(ray.shutdown)
        try:
            start_private_node(
                directory,
                process_group,
                max_memory_bytes=measure_cgroup_free_bytes(),
                num_cpus=count_cores(),
                num_gpus=0,
                **_LOGGING_OPTIONS,
            )
        except Exception as error:  # Ray raises a bare `Exception` when startup times out.
            cause = str(error)
            raise InputError(
                t"Ray cannot start on this machine: {cause} It requires CPU time and an object "
                t"store of at least 79 MB. The store gets 30% of free memory, up to "
                t"RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES.",
                code="ray_start_failed",
            ) from error


@contextmanager
def _start_cleanup_process() -> Iterator[tuple[str, int]]:
    """Yield a private directory and a process group id. Both are removed however this exits."""
    directory = tempfile.mkdtemp(prefix="rm", dir=os.environ.get("RAY_TMPDIR") or None)
    short_path = directory
    if len(os.fsencode(directory)) > _MAX_DIRECTORY_PATH_BYTES:
        short_path = f"/tmp/rm{secrets.token_hex(6)}"
        Path(short_path).symlink_to(directory)
    command = ["sh", "-c", _CLEANUP_SCRIPT, "sh", directory, short_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as process:
        try:
            # Ray makes its directory world-accessible, so it gets a subdirectory.
            yield f"{short_path}/r", process.pid
        finally:
            process.communicate(b"\n")
