import ipaddress
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from importlib.metadata import requires

import psutil
import pytest

from ray_micro.engine.ray_internals import RAY_VERSION, check_version
from ray_micro.errors import InputError
from tests.cluster.harness import is_alive, wait_until

pytestmark = pytest.mark.slow

OBJECT_STORE_BYTES = 200 << 20
DRIVER_SCRIPT = """
import json, os, signal, sys, time
import ray
from ray_micro.engine import is_cluster_available
from ray_micro.engine.ray_session import open_ray_session

def describe_worker():
    import numpy, threadpoolctl
    threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    return {"threads": list(threads), "cwd": os.getcwd(), "auth": os.environ["RAY_AUTH_MODE"]}

signal.signal(signal.SIGINT, signal.default_int_handler)
initial_state = dict(os.environ), signal.getsignal(signal.SIGTERM)
for _ in range(int(sys.argv[1])):
    with open_ray_session():
        with open_ray_session():
            assert is_cluster_available()
        status = ray.get(ray.remote(describe_worker).remote())
        running_task = ray.remote(lambda: time.sleep(600)).remote()
        print(json.dumps(status | ray.cluster_resources() | {"pid": os.getpid()}), flush=True)
        sys.stdin.readline()
    assert not is_cluster_available()
    assert initial_state == (dict(os.environ), signal.getsignal(signal.SIGTERM))
"""


@contextmanager
def start_driver(
    tmp_path, session_count=1, launcher=(sys.executable,), store_bytes=OBJECT_STORE_BYTES
):
    for name in ("home", "temp", "work"):
        (tmp_path / name).mkdir()
    # If a dashboard process ever starts, this file keeps it from probing metadata addresses.
    (tmp_path / "home/ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    (tmp_path / "work/driver.py").write_text(DRIVER_SCRIPT)
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
        "HOME": str(tmp_path / "home"),
        "TMPDIR": str(tmp_path / "temp"),
        "OMP_NUM_THREADS": "4",
        "RAY_AUTH_MODE": "disabled",
        "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(store_bytes),
    }
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*launcher, "driver.py", str(session_count)]
    with subprocess.Popen(command, cwd=tmp_path / "work", env=env, text=True, **pipes) as driver:
        try:
            yield driver
        finally:
            driver.kill()


def wait_for_session(driver):
    """Return the status that `driver` prints once Ray is running, and Ray's processes."""
    line = driver.stdout.readline()
    assert line, driver.stderr.read()
    status = json.loads(line)
    return status, psutil.Process(status["pid"]).children(recursive=True)


def collect_socket_hosts(processes):
    return {
        address.ip.removeprefix("::ffff:")
        for process in processes
        for connection in process.net_connections()
        for address in (connection.laddr, connection.raddr)
        if address
    }


def assert_cleaned_up(processes, tmp_path):
    wait_until(lambda: not any(map(is_alive, processes)), timeout_seconds=30)
    assert not list((tmp_path / "temp").glob("rm*"))
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["ray_bootstrap_config.yaml"]


def test_private_ray_is_isolated_and_restartable(tmp_path):
    all_processes = []
    with start_driver(tmp_path, session_count=2) as driver:
        for _ in range(2):
            status, processes = wait_for_session(driver)
            all_processes += processes
            assert status["threads"] == [1]
            assert status["auth"] == "token"
            assert status["object_store_memory"] == OBJECT_STORE_BYTES
            assert not any("dashboard.py" in " ".join(process.cmdline()) for process in processes)
            hosts = collect_socket_hosts([psutil.Process(driver.pid), *processes])
            assert hosts
            assert all(ipaddress.ip_address(host).is_loopback for host in hosts)
            (directory,) = (tmp_path / "temp").glob("rm*")
            assert directory.stat().st_mode & 0o777 == 0o700
            print(file=driver.stdin, flush=True)
        assert driver.communicate(timeout=60) == ("", "")
        assert driver.returncode == 0
    assert_cleaned_up(all_processes, tmp_path)


@pytest.mark.parametrize(
    ("signal_number", "expected_exit_code"),
    [
        pytest.param(signal.SIGINT, -signal.SIGINT, id="SIGINT"),
        pytest.param(signal.SIGTERM, 128 + signal.SIGTERM, id="SIGTERM"),
        pytest.param(signal.SIGKILL, -signal.SIGKILL, id="SIGKILL"),
    ],
)
def test_signal_to_driver_leaves_no_process_or_file(tmp_path, signal_number, expected_exit_code):
    with start_driver(tmp_path) as driver:
        _, processes = wait_for_session(driver)
        driver.send_signal(signal_number)
        assert driver.wait(60) == expected_exit_code
    assert_cleaned_up(processes, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="requires CPU affinity")
def test_private_ray_is_sized_by_process_allocation(tmp_path):
    script = (
        "import os, sys, runpy; from ray_micro.engine import environment;"
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "environment.measure_cgroup_free_bytes = lambda: 500e6;"
        "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    with start_driver(tmp_path, launcher=[sys.executable, "-c", script]) as driver:
        status, _ = wait_for_session(driver)
        driver.communicate(timeout=60)
    assert status["CPU"] == 1
    assert status["object_store_memory"] == 150e6
    assert status["memory"] == 350e6


def test_uv_run_does_not_upload_working_directory(tmp_path):
    uv = shutil.which("uv", path=os.pathsep.join([f"{sys.prefix}/bin", os.environ["PATH"]]))
    if not uv:
        pytest.skip("uv is not installed")
    launcher = [uv, "run", "--no-project", "--offline", "--no-cache", "--python", sys.executable]
    with start_driver(tmp_path, launcher=launcher) as driver:
        status, _ = wait_for_session(driver)
        assert status["cwd"] == str(tmp_path / "work")
        assert not list((tmp_path / "temp").rglob("driver.py"))
        driver.communicate(timeout=60)


def test_cluster_detection_does_not_import_ray(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    script = (
        "import os, sys; from ray_micro.engine import is_cluster_available;"
        "assert not is_cluster_available(); os.environ['RAY_ADDRESS'] = 'auto';"
        "assert is_cluster_available(); assert 'ray' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_undersized_object_store_raises_input_error(tmp_path):
    with start_driver(tmp_path, store_bytes=70 << 20) as driver:
        _, stderr = driver.communicate(timeout=60)
    last_line = stderr.splitlines()[-1]
    assert last_line.startswith("ray_micro.errors.InputError: Ray cannot start")
    assert "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES" in last_line
    assert_cleaned_up([], tmp_path)


def test_private_ray_requires_pinned_version():
    assert f"ray[data,serve]<={RAY_VERSION},>=2.55" in requires("ray-micro")
    with pytest.raises(InputError, match=f"Ray 2.55.0 is installed.*=={RAY_VERSION}"):
        check_version("2.55.0")
