from dataclasses import replace

import numpy as np
import pytest

from ray_micro import load_model
from ray_micro.engine import EngineOptions
from ray_micro.storage import CheckpointStore
from ray_micro.workflow.options import JobOptions
from ray_micro.workflow.train import run_training


def train_model(X, y, method, engine="local", store=None, **options):
    job = JobOptions(folds=3, config={"inner_folds": 2}, **options)
    plan = job.make_plan([method], X.shape[1])
    return run_training(job.build_study(X, y), plan, job.cv, engine, checkpoint_store=store).model


def test_fingerprint_ignores_date_but_not_data(simulate, tmp_path):
    X, y = simulate(n=30)
    model = train_model(X, y, "ridge")
    replace(model, metadata=replace(model.metadata, trained="2001-02-03")).save(tmp_path / "old")
    older_model = load_model(tmp_path / "old")
    assert older_model.metadata.trained == "2001-02-03"
    assert older_model.fingerprint == model.fingerprint
    X[0, 0] += 0.01
    assert train_model(X, y, "ridge").fingerprint != model.fingerprint


@pytest.mark.parametrize("method", ["ensemble", "portable", "pca+knn"])
def test_fingerprint_ignores_resumption_and_batching(simulate, tmp_path, monkeypatch, method):
    monkeypatch.setattr("ray_micro.engine.checkpoint.MIN_WRITE_INTERVAL_SECONDS", 0)
    X, y = simulate(n=36, genes=1100)
    X[::7, ::50] = np.nan
    store = CheckpointStore(tmp_path / "out", "train")
    uninterrupted_model = train_model(X, y, method, store=store)
    resumed_model = train_model(X, y, method, store=store)
    forked_model = train_model(X, y, method, EngineOptions("local", owns_process=True))
    assert resumed_model.fingerprint == uninterrupted_model.fingerprint
    assert forked_model.fingerprint == uninterrupted_model.fingerprint
