import sys

import pytest

from ray_micro.engine import EngineOptions, select_backend
from ray_micro.errors import InputError
from ray_micro.training.config import Config
from ray_micro.training.plan import make_plan
from ray_micro.training.workload import estimate_workload

AUTO = EngineOptions("auto", owns_process=True)
LOCAL = EngineOptions("local", owns_process=True)
DEFAULT_SET_COUNT = 11
PERMUTATION_SET_COUNT = 10_001


@pytest.fixture
def workload(monkeypatch):
    """The default method's workload, on two cores without a cluster."""
    monkeypatch.delitem(sys.modules, "ray", raising=False)  # Another test may have connected.
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr("ray_micro.engine.count_cores", lambda: 2)
    return estimate_workload(make_plan(["ensemble"], Config(), 5000), 80, 5000)


def test_only_process_owner_forks(workload, monkeypatch):
    monkeypatch.setattr("ray_micro.engine.can_fork", lambda: True)
    assert select_backend(AUTO, workload, PERMUTATION_SET_COUNT) == "processes"
    assert select_backend(LOCAL, workload, PERMUTATION_SET_COUNT) == "processes"
    assert select_backend("auto", workload, PERMUTATION_SET_COUNT) == "threads"


def test_auto_starts_ray_for_long_job_if_forking_is_unavailable(workload, monkeypatch):
    monkeypatch.setattr("ray_micro.engine.can_fork", lambda: False)
    assert select_backend(AUTO, workload, DEFAULT_SET_COUNT) == "threads"
    assert select_backend(AUTO, workload, PERMUTATION_SET_COUNT) == "ray"
    assert select_backend(LOCAL, workload, PERMUTATION_SET_COUNT) == "threads"


def test_auto_joins_available_cluster(workload, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    assert select_backend(AUTO, workload, DEFAULT_SET_COUNT) == "ray"


def test_unknown_engine_name_is_rejected():
    with pytest.raises(InputError, match="no engine 'spark'"):
        select_backend("spark")
