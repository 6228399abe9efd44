import math

import pytest

from ray_micro.engine import environment

AFFINITY_CORE_COUNT = 16
V1_MEMBERSHIP = "4:memory:/job/step\n3:cpuset:/other\n2:cpu,cpuacct:/job/step\n0::/\n"
V2_MEMBERSHIP = "0::/job/step\n"


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Return a function that simulates /proc/self/cgroup and the files under /sys/fs/cgroup."""
    monkeypatch.setattr(environment, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(environment, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr("os.process_cpu_count", lambda: AFFINITY_CORE_COUNT)

    def write_files(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write_files


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("", {}, AFFINITY_CORE_COUNT),
        ("0::/\n", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, AFFINITY_CORE_COUNT),
        (V2_MEMBERSHIP, {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        (V1_MEMBERSHIP, {"cpu/job/cpu.cfs_quota_us": "20", "cpu/job/cpu.cfs_period_us": "10"}, 2),
        (V1_MEMBERSHIP, {"cpu/cpu.cfs_quota_us": "5", "cpu/cpu.cfs_period_us": "10"}, 1),
        (V1_MEMBERSHIP, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, 16),
    ],
)
def test_core_count_is_minimum_of_affinity_and_quotas(write_cgroups, membership, files, expected):
    write_cgroups(membership, files)
    assert environment.count_cores() == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("", {}, math.inf),
        (V2_MEMBERSHIP, {"job/step/memory.max": "max", "other/memory.max": "10"}, math.inf),
        (V2_MEMBERSHIP, {"job/memory.max": "900", "job/step/memory.high": "800"}, 800),
        (V2_MEMBERSHIP, {"job/memory.max": "900", "job/memory.stat": "anon 200\nfile 600\n"}, 700),
        (
            V1_MEMBERSHIP,
            {
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/job/memory.limit_in_bytes": "900",
                "memory/job/memory.stat": "rss 0\ntotal_cache 500\ntotal_rss 300\n",
            },
            600,
        ),
    ],
)
def test_free_memory_is_minimum_over_ancestor_cgroups(write_cgroups, membership, files, expected):
    write_cgroups(membership, files)
    assert environment.measure_cgroup_free_bytes() == expected
