from numpy.testing import assert_allclose

from ray_micro.model_selection.cross_validation import run_cross_validation
from ray_micro.model_selection.splits import make_outer_splits
from ray_micro.study.study import Study
from ray_micro.training.plan import make_plan
from ray_micro.training.trainer import fit_final_model, open_trainer


def get_model(trainer, fit):
    return fit.model


def test_sharing_passes_with_final_model_changes_no_result(simulate):
    X, y = simulate(shift=1)
    plan = make_plan(["ensemble"], None, 300)
    with open_trainer(Study.from_inputs(X, y), plan, "local") as trainer:
        splits, _ = make_outer_splits(trainer.study, 3, 1, seed=0)
        shared = run_cross_validation(trainer, splits, describe_final=get_model)
        separate = run_cross_validation(trainer, splits)
        separate_model = fit_final_model(trainer).model
    assert separate.final is None
    assert_allclose(shared.final.predict_proba(X), separate_model.predict_proba(X), atol=1e-9)
    for actual, expected in zip(shared.fold_results[0], separate.fold_results[0], strict=True):
        assert_allclose(
            actual.predictions.probabilities, expected.predictions.probabilities, atol=1e-9
        )
