"""Real Ray clusters and servers for tests, each with private ports, token and directories.

They are stopped by process id. Nothing here calls `ray stop`, which ends every Ray on a machine.
"""

import asyncio
import csv
import io
import itertools
import os
import secrets
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import venv
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import aiohttp
import httpx
import numpy as np
import psutil

from ray_micro.serve.launch import LOOPBACK_ENVIRONMENT, THROUGHPUT_ENVIRONMENT

ROOT = Path(__file__).parents[2]
RAY_MICRO = [sys.executable, "-m", "ray_micro"]
TIMEOUT_SECONDS = 600  # It detects a hang, not slowness, because the machine may be busy.
JSON_HEADERS = {"Content-Type": "application/json"}
LOG_TAIL_LENGTH = 2000
TABLE_TOLERANCE = 1e-6  # `predict` rounds its probabilities.
# A server binds its port many seconds after it is chosen. Ports from 20,000 to 29,999 are above
# Ray's worker ports, and below Serve's replica ports and the kernel's ephemeral range.
PORTS_PER_WORKER = 200
_WORKER_INDEX = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_FIRST_PORT = 20_000 + PORTS_PER_WORKER * _WORKER_INDEX
_PORT_CYCLE = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + PORTS_PER_WORKER))


def find_free_port():
    """Return a free port that no other test worker, Ray process or outgoing connection can take."""
    for port in itertools.islice(_PORT_CYCLE, PORTS_PER_WORKER):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError(f"All {PORTS_PER_WORKER} ports from {_FIRST_PORT} are in use.")


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS, poll_seconds=0.2):
    """Poll `condition`, ignoring connection errors, and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        time.sleep(poll_seconds)
    raise TimeoutError(f"The condition was not met within {timeout_seconds} s.")


@contextmanager
def create_private_environment():
    """Yield environment variables with a temporary HOME, a new token and no AWS settings."""
    # pytest's temporary paths are too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="c", dir="/tmp", ignore_cleanup_errors=True) as home:
        # With this file, Ray's dashboard does not probe cloud metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("RAY_", "AWS_"))
        }
        yield inherited | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "NO_PROXY": "127.0.0.1",
            "OMP_NUM_THREADS": "1",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(200 << 20),
            "RAY_enable_metrics_collection": "0",  # It costs CPU in every process.
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }


def create_dependency_environment(env):
    """Return a copy of `env` whose `python` and `ray` have every installed package but ray-micro.

    They belong to a virtual environment under HOME, whose site-packages holds symbolic links.
    """
    directory = Path(env["HOME"], "venv")
    venv.create(directory, symlinks=True)
    (site_packages,) = directory.glob("lib/python*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "ray_micro" not in entry.name:  # The package, its dist-info and any .pth file.
            (site_packages / entry.name).symlink_to(entry)
    launcher = directory / "bin/ray"
    launcher.write_text(f"#!{directory}/bin/python\nfrom ray.scripts.scripts import main\nmain()\n")
    launcher.chmod(0o755)
    inherited = {name: value for name, value in env.items() if name != "PYTHONPATH"}
    return inherited | {"PATH": f"{directory}/bin{os.pathsep}{env['PATH']}"}


def run_command(command, env=None, *, status=0, cwd=ROOT):
    """Run `command`, and assert that it exits with `status`."""
    arguments = list(map(str, command))
    process = subprocess.run(
        arguments, env=env, cwd=cwd, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert process.returncode == status, process.stdout + process.stderr
    return process


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def list_session_processes(leader):
    """Return the live processes in the session of `leader`, and their descendants."""
    members = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == leader.pid:
                members.update([process, *process.children(recursive=True)])
    return list(filter(is_alive, members))


def find_processes(leader, text):
    """Return the processes in the session of `leader` whose command line contains `text`."""
    matches = []
    for process in list_session_processes(leader):
        with suppress(psutil.Error):
            if text in " ".join(process.cmdline()):
                matches.append(process)
    return matches


@contextmanager
def start_process(command, env):
    """Run `command` in a new session, which is killed on exit. ``output()`` returns its log."""
    arguments = list(map(str, command))
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            arguments, env=env, cwd=env["HOME"], stdout=log, stderr=log, start_new_session=True
        ) as leader,
    ):
        leader.output = Path(log.name).read_text
        try:
            yield leader
        except BaseException as error:
            error.add_note(leader.output()[-LOG_TAIL_LENGTH:])
            raise
        finally:
            while survivors := list_session_processes(leader):
                for process in survivors:
                    with suppress(psutil.Error):
                        process.kill()


def wait_for_output(process, text):
    wait_until(lambda: text in process.output() or process.poll() is not None)
    assert text in process.output(), process.output()


@contextmanager
def start_server(model, env, *options, port=None):
    port = port or find_free_port()
    with start_process([*RAY_MICRO, "serve", model, "--port", port, *options], env) as process:
        wait_for_output(process, "Serving")
        process.url = f"http://127.0.0.1:{port}"
        yield process


@dataclass
class Head:
    """A running head node, the environment that joins it, and the URL of its dashboard."""

    process: subprocess.Popen
    env: dict
    dashboard: str

    def submit_job(self, *arguments, options=("--runtime-env", "deploy/job.yaml"), status=0):
        """Run ray-micro with `arguments` through ``ray job submit``, and return the log."""
        submit_command = ["ray", "job", "submit", "--address", self.dashboard, *options]
        command = [*submit_command, "--", "python", "-m", "ray_micro", *arguments]
        return run_command(command, self.env, status=status).stdout

    def get_json(self, path):
        headers = {"Authorization": f"Bearer {self.env['RAY_AUTH_TOKEN']}"}
        response = httpx.get(self.dashboard + path, headers=headers, timeout=60)
        return response.raise_for_status().json()


@contextmanager
def start_head(env, *options, port=None, serving=False):
    port = port or find_free_port()
    dashboard_port = find_free_port()
    if serving:
        env = env | LOOPBACK_ENVIRONMENT
        if sys.platform == "linux":
            env |= THROUGHPUT_ENVIRONMENT
    port_options = [
        f"--port={port}",
        f"--dashboard-port={dashboard_port}",
        f"--ray-client-server-port={find_free_port()}",
        "--dashboard-agent-listen-port=0",
        "--min-worker-port=0",
        "--max-worker-port=0",
    ]
    command = ["ray", "start", "--head", "--block", *port_options, *options]
    with start_process(command, env) as process:
        wait_for_output(process, "Ray runtime started")
        client_env = env | {"RAY_ADDRESS": f"127.0.0.1:{port}"}
        yield Head(process, client_env, f"http://127.0.0.1:{dashboard_port}")


class LoadResponse(NamedTuple):
    """One request's outcome. After a client error, `status` is None and `body` describes it."""

    status: int | None
    seconds: float
    body: bytes | str


@contextmanager
def generate_load(url, body, *, clients, seconds=TIMEOUT_SECONDS, headers=JSON_HEADERS):
    """POST `body` from `clients` clients for at most `seconds`. Yield the growing response list."""
    responses = []
    stop_event = threading.Event()
    deadline = time.monotonic() + seconds

    async def run_client(session):
        while not stop_event.is_set() and (start := time.monotonic()) < deadline:
            try:
                async with session.post(url, data=body, headers=headers) as response:
                    status = response.status
                    content = await response.read()
            except aiohttp.ClientError as error:
                status = None
                content = repr(error)
            responses.append(LoadResponse(status, time.monotonic() - start, content))

    async def run_clients():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(run_client(session) for _ in range(clients)))

    thread = threading.Thread(target=lambda: asyncio.run(run_clients()))
    thread.start()
    try:
        yield responses
    finally:
        stop_event.set()
        thread.join()


class Study:
    """Simulated array intensities of three classes, written to files in `directory`."""

    def __init__(self, directory, n_samples=45, n_genes=5000):
        rng = np.random.default_rng(0)
        class_indices = np.arange(n_samples) % 3
        log_values = rng.normal(8, 1.5, n_genes) + rng.normal(0, 0.7, (n_samples, n_genes))
        log_values[:, :30] += class_indices[:, None] == np.arange(30) % 3
        self.values = np.round(2**log_values, 2)
        self.genes = [f"G{index}" for index in range(n_genes)]
        self.samples = ["<img src=x>", *(f"S{index}" for index in range(1, n_samples))]
        self.labels = [("ALL", "AML", "<b>MLL")[index] for index in class_indices]
        self.matrix = directory / "study.tsv"
        self.table = directory / "samples.tsv"
        rows = [["gene", *self.samples]]
        rows += [[gene, *row] for gene, row in zip(self.genes, self.values.T, strict=True)]
        self.matrix.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
        pairs = zip(["sample", *self.samples], ["label", *self.labels], strict=True)
        self.table.write_text("".join(f"{sample}\t{label}\n" for sample, label in pairs))

    def build_train_arguments(self, output_directory, *options):
        inputs = [self.matrix, "--samples", self.table]
        return ["train", *inputs, "--folds", 3, "--out", output_directory, *options]

    def build_request(self, rows=slice(None)):
        values = self.values[rows].tolist()
        return {"genes": self.genes, "samples": self.samples[rows], "values": values}

    def run_predict_command(self, model, env=None):
        """Return the rows that ``ray-micro predict`` prints for the matrix."""
        table = run_command([*RAY_MICRO, "predict", model, self.matrix], env).stdout
        return list(csv.DictReader(io.StringIO(table), delimiter="\t"))


def assert_same_calls(response, rows):
    """Assert that the HTTP `response` matches the `rows` from `run_predict_command`."""
    assert response.status_code == 200, response.text
    for prediction, row in zip(response.json()["predictions"], rows, strict=True):
        for name in ("sample", "predicted", "status", "reason"):
            assert prediction[name] == row[name], (prediction, row)
        expected = {
            column.removeprefix("p_"): float(cell)
            for column, cell in row.items()
            if column.startswith("p_")
        }
        assert prediction["probabilities"].keys() == expected.keys()
        for name, probability in prediction["probabilities"].items():
            assert abs(probability - expected[name]) <= TABLE_TOLERANCE, (prediction, row)
