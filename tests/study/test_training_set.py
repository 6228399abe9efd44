import numpy as np
import pytest

from ray_micro.study.training_set import TrainingSet
from ray_micro.tasks.classification import ClassificationTask


@pytest.mark.parametrize(
    ("class_sizes", "group_size", "expected_fold_count"),
    [
        ((900, 900), 1, 5),
        ((2000, 2000), 1, 3),
        ((6000, 6000), 1, 1),
        ((9000, 300), 1, 2),
        ((9000, 110), 1, 5),
        ((9000, 1), 1, 4),  # one fold would train on a single class
        ((6000, 6000), 6, 5),
    ],
)
def test_inner_folds_are_truncated_only_with_enough_patients_per_class(
    class_sizes, group_size, expected_fold_count
):
    y = np.repeat([0, 1], class_sizes)
    rows = np.arange(len(y))
    training_set = TrainingSet.from_rows(
        rows, ClassificationTask([0, 1]), y, rows // group_size, 0 * rows
    )
    folds = training_set.truncate_inner_folds(training_set.make_inner_folds(5, 0))
    assert len(folds) == expected_fold_count
