"""scikit-learn estimators that wrap the pipeline's selectors, projections and classifiers.

They neither normalize nor scale `X`, and take a single value for each setting. docs/methods.md
describes the settings.
"""

from ray_micro.estimators.classifiers import (
    FuzzyKNNClassifier,
    HKNNSVMClassifier,
    KNNClassifier,
    KNNSVMClassifier,
    OneAgainstAllSVM,
)
from ray_micro.estimators.projections import LPP, GramPCA
from ray_micro.estimators.selectors import (
    KMeansSNRSelector,
    PGSOSelector,
    SNRSelector,
    TTestSelector,
)

__all__ = [
    "LPP",
    "FuzzyKNNClassifier",
    "GramPCA",
    "HKNNSVMClassifier",
    "KMeansSNRSelector",
    "KNNClassifier",
    "KNNSVMClassifier",
    "OneAgainstAllSVM",
    "PGSOSelector",
    "SNRSelector",
    "TTestSelector",
]
