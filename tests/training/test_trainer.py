from dataclasses import replace

import numpy as np
import pytest

from ray_micro.study.study import Study
from ray_micro.training.plan import make_plan
from ray_micro.training.trainer import open_trainer


def tune_ridge(study):
    with open_trainer(study, make_plan(["ttest+ridge"], None, 40), "local") as trainer:
        ((tuning,),) = trainer.tune_methods([study.full_training_set])
    return tuning


def test_large_study_skips_inner_folds_unless_out_of_fold_scores_are_needed(simulate, expression):
    X, y = simulate(n=4000, genes=40, shift=0.4)
    study = Study.from_inputs(expression(X, label=y), "label")
    truncated = tune_ridge(study).single_result.ensemble
    tuning = tune_ridge(replace(study, covariates={"age": np.arange(4000.0)}))
    complete = tuning.single_result.ensemble
    assert len(truncated.out_of_fold_scores) == 2400
    assert len(complete.out_of_fold_scores) == 4000
    assert np.isfinite(tuning.out_of_fold_scores).all()
    assert truncated.loss == pytest.approx(complete.loss, abs=0.02)
