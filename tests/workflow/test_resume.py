from dataclasses import replace

import pytest
from numpy.testing import assert_allclose

from ray_micro.storage import CheckpointStore
from ray_micro.study.study import Study
from ray_micro.training.config import Config
from ray_micro.training.plan import make_plan
from ray_micro.training.trainer import Trainer
from ray_micro.workflow.assessment import CVSettings
from ray_micro.workflow.train import run_training

CV = CVSettings(folds=3, repeats=3, permutations=4)
PLAN = make_plan(["pgso+svm"], Config(inner_folds=2), 300)
FOLD_STAGE = "Testing folds"
PERMUTATION_STAGE = "Permuting labels"


@pytest.fixture
def tuned_sets(monkeypatch):
    """The training sets tuned so far. Every run is batched, and checkpointed after each batch."""
    monkeypatch.setattr("ray_micro.engine.checkpoint.MIN_WRITE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("ray_micro.engine.folds.MAX_UNBATCHED_SECONDS", 0)
    recorded_sets = []
    tune = Trainer.tune_methods

    def record_and_tune(self, training_sets):
        recorded_sets.extend(training_sets)
        return tune(self, training_sets)

    monkeypatch.setattr(Trainer, "tune_methods", record_and_tune)
    return recorded_sets


@pytest.fixture
def store(tmp_path):
    return CheckpointStore(tmp_path / "out", "train")


def interrupt_training(study, store, interrupted_stage, min_fraction):
    def raise_interrupt(stage, fraction):
        if stage == interrupted_stage and fraction >= min_fraction:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_training(study, PLAN, CV, "local", raise_interrupt, store)


@pytest.mark.parametrize(
    ("stage", "fraction", "remaining_set_count"),
    [(FOLD_STAGE, 0.6, 3 + 36), (PERMUTATION_STAGE, 0.7, 1 + 9)],
)
def test_resumed_run_skips_completed_folds_and_matches_uninterrupted_run(
    simulate, tmp_path, store, tuned_sets, stage, fraction, remaining_set_count
):
    study = Study.from_inputs(*simulate(n=30))
    expected = run_training(study, PLAN, CV, "local")
    interrupt_training(study, store, stage, fraction)
    (directory,) = tmp_path.iterdir()
    assert directory.name == ".out.ray-micro-resume"
    truncated_file = directory / f"{next(directory.iterdir()).name}0"
    truncated_file.write_bytes(b"\x81\xa1")
    tuned_sets.clear()
    resumed = run_training(study, PLAN, CV, "local", checkpoint_store=store)
    assert len(tuned_sets) == remaining_set_count
    assert_allclose(
        resumed.assessment.evaluation.probabilities,
        expected.assessment.evaluation.probabilities,
        atol=1e-12,
    )
    assert resumed.model.fingerprint == expected.model.fingerprint
    assert resumed.assessment.permutations == expected.assessment.permutations
    assert resumed.signature.genes == expected.signature.genes
    assert resumed.signature.panel_curve == expected.signature.panel_curve
    assert_allclose(resumed.swarm_history, expected.swarm_history)
    store.remove_directory()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", ["value", "label", "setting", "command"])
def test_checkpoint_is_ignored_after_change(simulate, store, tuned_sets, change):
    X, y = simulate(n=30)
    plan = PLAN
    interrupt_training(Study.from_inputs(X, y), store, PERMUTATION_STAGE, 0)
    if change == "value":
        X[0, [298, 299]] = X[0, [299, 298]]
    elif change == "label":
        y = y[::-1]
    elif change == "setting":
        plan = replace(PLAN, config=Config(inner_folds=2, uncertain_below=0.9))
    else:
        store = replace(store, command="compare")
    tuned_sets.clear()
    cv = replace(CV, permutations=0)
    run_training(Study.from_inputs(X, y), plan, cv, "local", checkpoint_store=store)
    assert len(tuned_sets) == 10
