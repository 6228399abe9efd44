from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from ray_micro.study.study import Study
from ray_micro.tasks.classification import ClassificationTask
from ray_micro.tasks.operating_target import OperatingTarget
from ray_micro.tasks.threshold import DecisionThreshold
from ray_micro.training.plan import make_plan
from ray_micro.workflow.train import fit_model

TASK = ClassificationTask(["A", "B", "C"], operating_target=OperatingTarget(2, 0.9, None, None))


def test_restricted_task_renumbers_classes_and_positive_index():
    subset_task, y = TASK.restrict_to_samples(np.array([2, 0, 2]))
    assert subset_task.classes == ["A", "C"]
    assert y.tolist() == [1, 0, 1]
    assert subset_task.operating_target.positive_index == 1


def test_restricted_task_without_positive_class_has_no_threshold():
    subset_task, y = TASK.restrict_to_samples(np.array([0, 1]))
    assert subset_task.fit_decision_rule(y, np.eye(2)).threshold is None


def test_absent_class_gets_lowest_aligned_score():
    aligned = TASK.align_scores(np.array([[-5.0, 3.0]]), ClassificationTask(["A", "C"]))
    assert aligned[0, [0, 2]].tolist() == [-5, 3]
    assert aligned.argmin() == 1


def test_threshold_changes_call_and_prevalence_changes_probabilities():
    task = ClassificationTask(["A", "B"], DecisionThreshold(1, -2.0, prevalence=0.1))
    scores = np.array([[1.0, 0.0]])
    outputs = task.compute_outputs(scores + task.score_shift)
    assert outputs.decision_probabilities.argmax() == 1
    assert_allclose(outputs.balanced_probabilities, softmax(scores, axis=1))
    assert_allclose(outputs.probabilities, softmax(scores + np.log([0.9, 0.1]), axis=1))
    assert_allclose(softmax(task.recover_scores(outputs), axis=1), outputs.balanced_probabilities)


@pytest.mark.parametrize("method", ["ttest+ridge", "snr+svm"])
def test_gene_selection_uses_scores_from_task(simulate, method):
    class SingleGeneTask(ClassificationTask):
        def score_genes(self, ranker, nested_folds, tile, *, moderate):
            scores = super().score_genes(ranker, nested_folds, tile, moderate=moderate)
            return np.where(tile.genes == 123, np.inf, scores)

    study = Study.from_inputs(*simulate())
    study = replace(study, task=SingleGeneTask(study.classes))
    model = fit_model(study, make_plan([method], None, 300, max_genes=1), "local")
    assert model.genes[model.importance.argmax()] == "x123"
