"""Train on three hosts, each a network namespace. One loses its link while it runs a task.

Usage: network_partition_driver.py COMMAND...
Run it in a new network namespace, because it adds a bridge.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

HEAD_ADDRESS = "10.77.0.1:6379"
FAST_HEALTH_CHECKS = '{"health_check_period_ms": 500, "health_check_timeout_ms": 3000}'


def run_ip_command(arguments, command_prefix=()):
    subprocess.run([*command_prefix, "ip", *arguments.split()], check=True)


def start_host(host_number, *ray_options):
    """Return the prefix that runs a command on the new host, and its ``ray start`` process."""
    namespace_process = subprocess.Popen(["unshare", "--net", "sleep", "600"])
    namespace_path = Path(f"/proc/{namespace_process.pid}/ns/net")
    while namespace_path.samefile("/proc/self/ns/net"):
        time.sleep(0.01)
    link = f"host{host_number}"
    run_ip_command(f"link add {link} type veth peer name eth0 netns {namespace_process.pid}")
    run_ip_command(f"link set {link} master hosts up")
    command_prefix = ["nsenter", f"--net={namespace_path}"]
    address = f"10.77.0.{host_number}"
    for arguments in ("link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up"):
        run_ip_command(arguments, command_prefix)
    command = ["ray", "start", "--block", f"--node-ip-address={address}", *ray_options]
    ray_process = subprocess.Popen([*command_prefix, *command], stdout=subprocess.PIPE, text=True)
    assert any("Ray runtime started" in line for line in ray_process.stdout)
    return command_prefix, psutil.Process(ray_process.pid)


def is_running_task(ray_process):
    try:
        descendants = ray_process.children(recursive=True)
        return any("ray::_run_task" in " ".join(process.cmdline()) for process in descendants)
    except psutil.Error:
        return False


def main(*command):
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
    run_ip_command("link add hosts type bridge")
    run_ip_command("link set hosts up")
    head_options = ["--head", "--num-cpus=0", "--include-dashboard=false"]
    head_prefix, _ = start_host(1, *head_options, f"--system-config={FAST_HEALTH_CHECKS}")
    worker_options = [f"--address={HEAD_ADDRESS}", "--num-cpus=1"]
    start_host(2, *worker_options)
    _, third_host_ray = start_host(3, *worker_options)
    env = os.environ | {"RAY_ADDRESS": HEAD_ADDRESS}
    with subprocess.Popen([*head_prefix, *command], env=env) as job:
        while not is_running_task(third_host_ray):
            assert job.poll() is None, "The job ended before the third host ran a task."
            time.sleep(0.05)
        run_ip_command("link set host3 down")
    sys.exit(job.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
