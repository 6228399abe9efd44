"""Detect this process's Ray cluster and its CPU and memory allocation, without importing Ray."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_MEMORY_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")
_RESIDENT_MEMORY_KEYS = ("anon", "total_rss")  # In memory.stat of cgroup v2 and v1.


def is_ray_connected() -> bool:
    """Return whether ``ray.init`` has been called in this process."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def is_cluster_available() -> bool:
    """Return whether ``RAY_ADDRESS`` is set or this process is connected to Ray."""
    return bool(os.environ.get("RAY_ADDRESS")) or is_ray_connected()


def count_cores() -> int:
    """Return the number of cores that CPU affinity and cgroup quotas allow, rounded up."""
    core_count = os.process_cpu_count() or 1
    for directory in _iterate_cgroups("cpu"):
        match _read_fields(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                core_count = min(core_count, math.ceil(int(quota) / int(period)))
    return core_count


def measure_cgroup_free_bytes() -> float:
    """Return the memory that this process's cgroups may still allocate; infinite if unlimited."""
    free_bytes = math.inf
    for directory in _iterate_cgroups("memory"):
        fields = _read_fields(directory, "memory.stat")
        statistics = dict(zip(fields[::2], fields[1::2], strict=False))
        used_bytes = sum(int(statistics.get(key, 0)) for key in _RESIDENT_MEMORY_KEYS)
        for limit in filter(str.isdigit, _read_fields(directory, *_MEMORY_LIMIT_FILES)):
            free_bytes = min(free_bytes, max(int(limit) - used_bytes, 0))
    return free_bytes


def _iterate_cgroups(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup of `controller`, and of its ancestors.

    Ray and joblib read only the root. That is a container's cgroup, but not a Slurm job's.
    """
    for line in _read_text(_CGROUP_MEMBERSHIP_FILE).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # cgroup v2 lists none.
            mount_directory = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
            relative_path = Path(path.lstrip("/"))
            for ancestor in relative_path, *relative_path.parents:
                yield mount_directory / ancestor


def _read_fields(directory: Path, *file_names: str) -> list[str]:
    return [field for name in file_names for field in _read_text(directory / name).split()]


def _read_text(path: Path) -> str:
    """Return the contents of `path`, or an empty string if it is missing or unreadable."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
