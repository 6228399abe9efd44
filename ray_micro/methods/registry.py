"""The registry of step classes, keyed by step name."""

from ray_micro.methods.classifiers.bayes import NaiveBayes
from ray_micro.methods.classifiers.centroids import ShrunkenCentroids
from ray_micro.methods.classifiers.hybrid import KnnSvm, PrunedKnnSvm
from ray_micro.methods.classifiers.logistic import Logistic
from ray_micro.methods.classifiers.mlp import Mlp
from ray_micro.methods.classifiers.neighbors import FuzzyKnn, Knn
from ray_micro.methods.classifiers.ridge import Ridge
from ray_micro.methods.classifiers.svm import Svm
from ray_micro.methods.projection.lpp import Lpp
from ray_micro.methods.projection.pca import Pca
from ray_micro.methods.selection.kmeans import KMeansSignalToNoise
from ray_micro.methods.selection.pgso import Pgso
from ray_micro.methods.selection.ranking import SignalToNoise, TTest
from ray_micro.methods.steps import Step

STEPS: dict[str, type[Step]] = {
    step.name: step
    for step in (
        TTest,
        SignalToNoise,
        KMeansSignalToNoise,
        Pgso,
        Pca,
        Lpp,
        Knn,
        FuzzyKnn,
        Svm,
        PrunedKnnSvm,
        KnnSvm,
        Ridge,
        ShrunkenCentroids,
        Logistic,
        NaiveBayes,
        Mlp,
    )
}
