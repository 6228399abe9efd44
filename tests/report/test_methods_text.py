import numpy as np

from ray_micro.methods.registry import STEPS
from ray_micro.report.methods_text import describe_training
from ray_micro.workflow.assessment import CVSettings


def test_step_titles_are_unique():
    assert len({step.title for step in STEPS.values()}) == len(STEPS)


def test_methods_text_describes_only_options_that_were_used(full_run, six_sample_run):
    full_text = describe_training(full_run)
    panel_text = describe_training(six_sample_run)
    phrases = "repeated 2 times", "near-duplicates", "2 label permutations", "7 batches", "seed 7"
    for phrase in phrases:
        assert phrase in full_text
        assert phrase not in panel_text
    assert "At most 1 gene could" in panel_text
    assert "its housekeeping genes" in panel_text
    assert "on a log scale, and were not transformed" in full_text


def test_methods_text_describes_log_transform_groups_and_actual_fold_count(make_study, make_run):
    study = make_study({"a": 12, "b": 12}, groups=np.arange(24) // 2)
    np.exp2(study.data.matrix.values, out=study.data.matrix.values)
    text = describe_training(make_run(study, cv=CVSettings(folds=10)))
    for phrase in ("linear scale", "log2(", "6-fold", "12 independent groups", np.__version__):
        assert phrase in text
