import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from ray_micro import ExpressionClassifier, evaluate, read_expression
from ray_micro.engine import open_engine
from ray_micro.engine.tiles import TILE_GENE_COUNT
from ray_micro.expression import ArrayMatrix, Expression
from ray_micro.methods.gene_statistics import ProfileRequest, compute_tile_profiles
from ray_micro.methods.matrix import Tile
from ray_micro.methods.preprocessing.normalization import NormalizationSpec
from ray_micro.methods.projection.pca import compute_gram_products
from ray_micro.methods.registry import STEPS
from ray_micro.methods.selection.ranking import TTest
from ray_micro.methods.steps import Classifier
from ray_micro.readers import write_parquet
from ray_micro.study.sample_statistics import SampleStatistics
from ray_micro.study.study import Study
from ray_micro.study.training_set import TrainingSet
from ray_micro.training.config import Config
from ray_micro.training.plan import make_plan
from ray_micro.training.search import InnerSearch
from ray_micro.workflow.assessment import CVSettings
from ray_micro.workflow.compare import compare_methods
from ray_micro.workflow.train import run_training

TOLERANCE = 1e-9  # BLAS rounding depends on memory alignment.


@pytest.fixture(params=["local", "ray"])
def engine(request):
    if request.param == "ray":
        yield request.getfixturevalue("ray_engine")
    else:
        with open_engine("local") as local_engine:
            yield local_engine


def get_signature_genes(run):
    return [record.gene for record in run.signature.genes]


def assert_same_training_results(actual, expected, X):
    assert get_signature_genes(actual) == get_signature_genes(expected)
    assert actual.assessment.evaluation.predicted == expected.assessment.evaluation.predicted
    assert_allclose(actual.model.predict_proba(X), expected.model.predict_proba(X), atol=TOLERANCE)
    assert actual.model.fingerprint == expected.model.fingerprint


def test_statistics_and_components_match_scipy_and_sklearn_for_any_block_count(engine, simulate):
    gene_count = 7 * TILE_GENE_COUNT
    X, labels = simulate(n=40, genes=gene_count)
    study = Study.from_inputs(X, labels)
    X[np.random.default_rng(0).random(X.shape) < 0.01] = np.nan
    values = X.astype(float)
    rows = np.arange(30)
    y = study.y[rows]
    t_test = stats.ttest_ind(values[rows][y == 0], values[rows][y == 1], nan_policy="omit")
    training_set = TrainingSet.from_rows(rows, study.task, y, rows, 0 * rows)
    scores_by_block_count = {}
    for block_count in (1, 2, 7):
        shards = engine.shard_matrix(ArrayMatrix(X), min_block_count=block_count)
        statistics = SampleStatistics.from_shards(shards, gene_count)
        assert_allclose(statistics.raw_moments.mean, np.nanmean(values, axis=1))
        search = InnerSearch(engine, statistics, make_plan(["svm"], Config(), gene_count))
        fold_set = search.build_fold_set(NormalizationSpec(), [[training_set]], study.task)
        ranking = TTest(moderation=0).select(fold_set, 500)[0].genes
        assert_array_equal(ranking, np.argsort(-np.abs(t_test.statistic))[:500])
        for scaling, scaler in (("minmax", MinMaxScaler()), ("standard", StandardScaler())):
            reference = make_pipeline(SimpleImputer(), scaler, PCA(5, svd_solver="full"))
            expected = reference.fit(values[rows]).transform(values)
            components = compute_gram_products(fold_set, scaling, 5)[0].compute_components(rows, 5)
            assert_allclose(np.abs(components.scores), np.abs(expected), atol=1e-8)
            request = ProfileRequest(fold_set.folds[0], [(scaling, components.dual_weights)])
            tile = Tile(np.arange(gene_count), X, values)
            ((profile,),) = compute_tile_profiles([request], np.ones(40), tile)
            centered = np.nan_to_num(values - np.nanmean(values[rows], axis=0))
            assert_allclose(centered @ profile.loadings[0].T, components.scores, atol=1e-8)
        scores_by_block_count[block_count] = components.scores
    assert_array_equal(scores_by_block_count[2], scores_by_block_count[1])
    assert_array_equal(scores_by_block_count[7], scores_by_block_count[1])


def test_every_step_gives_same_predictions_on_both_engines(ray_engine, simulate):
    study = Study.from_inputs(*simulate(n=36, genes=2500, classes=3))
    methods = [f"ttest+{name}" for name, step in STEPS.items() if issubclass(step, Classifier)]
    methods += ["snr+lpp+knn", "kmeans-snr+svm", "pgso+svm", "pca+knn", "lpp+svm", "ridge"]
    plan = make_plan(methods, Config(steps={"ttest": {"n_genes": 30}}), 2500)
    local_assessments = compare_methods(study, plan, CVSettings(3), "local").assessments
    ray_assessments = compare_methods(study, plan, CVSettings(3), "ray").assessments
    for local_assessment, ray_assessment in zip(local_assessments, ray_assessments, strict=True):
        expected = local_assessment.evaluation
        actual = ray_assessment.evaluation
        assert expected.engine == "local"
        assert actual.engine == "ray"
        assert actual.predicted == expected.predicted
        assert_allclose(actual.probabilities, expected.probabilities, atol=TOLERANCE)


def test_leukemia_training_matches_between_engines(ray_engine, real_set):
    study = Study.from_inputs(real_set("leukemia"), "label")
    plan = make_plan(["ensemble"], Config(), len(study.data.genes))
    local_run = run_training(study, plan, CVSettings(), "local")
    ray_run = run_training(study, plan, CVSettings(), "ray")
    assert_same_training_results(ray_run, local_run, study.data)
    assert local_run.assessment.evaluation.balanced_accuracy >= 0.95


def test_ray_workers_read_parquet_directly(ray_engine, simulate, tmp_path):
    X, y = simulate(n=30, genes=3000)
    gene_ids = [f"g{index}" for index in range(3000)]
    sample_ids = [f"s{index}" for index in range(30)]
    write_parquet(Expression(ArrayMatrix(X), gene_ids, sample_ids), tmp_path / "matrix.parquet")
    streamed_data = read_expression(tmp_path / "matrix.parquet")
    assert not isinstance(streamed_data.matrix, ArrayMatrix)
    actual = evaluate(streamed_data, y, method="ttest+ridge", folds=3)
    expected = evaluate(X, y, method="ttest+ridge", folds=3, engine="local")
    assert actual.engine == "ray"  # The default, auto, joins the running Ray.
    assert_allclose(actual.probabilities, expected.probabilities, atol=TOLERANCE)


def test_streamed_matrix_matches_in_memory_matrix(
    engine, simulate, expression, tmp_path, monkeypatch
):
    X, y = simulate(n=30, genes=11 * TILE_GENE_COUNT, shift=1)
    data = expression(X, label=y)
    write_parquet(data, tmp_path / "matrix.parquet")
    plan = make_plan(["ensemble"], Config(), X.shape[1])
    in_memory_run = run_training(Study.from_inputs(data, "label"), plan, CVSettings(3), "local")
    monkeypatch.setattr("ray_micro.training.fold_features.MAX_IN_MEMORY_BYTES", 0)
    # With one tile in each gene range, a Ray block has several ranges.
    monkeypatch.setattr("ray_micro.engine.tiles.MAX_BLOCK_BYTES", 0)
    study = Study.from_inputs(read_expression(tmp_path / "matrix.parquet"), "label")
    streamed_run = run_training(study, plan, CVSettings(3), engine.name)
    assert not isinstance(streamed_run.study.data.matrix, ArrayMatrix)
    assert_same_training_results(streamed_run, in_memory_run, X)


@pytest.mark.parametrize("method", ["kmeans-snr+svm", "pgso+svm", "snr+svm"])
def test_selected_genes_match_between_engines(ray_engine, simulate, method):
    X, y = simulate(n=30, genes=2500)
    expected = ExpressionClassifier(method, engine="local").fit(X, y).genes_
    assert ExpressionClassifier(method, engine="ray").fit(X, y).genes_ == expected


@pytest.mark.slow
def test_permutation_scores_match_between_engines(ray_engine, simulate):
    study = Study.from_inputs(*simulate(n=30))
    cv = CVSettings(3, permutations=4)
    plan = make_plan(["pgso+svm"], Config(inner_folds=2), 300)
    (expected,) = compare_methods(study, plan, cv, "local").assessments
    (actual,) = compare_methods(study, plan, cv, "ray").assessments
    assert actual.permutations == expected.permutations


@pytest.mark.slow
def test_multi_cohort_model_matches_between_engines(ray_engine, lab_samples, expression):
    first_values, first_labels = lab_samples(1, n=20)
    second_values, second_labels = lab_samples(2, n=20)
    second_values[:, ::3] = np.nan
    data = expression(
        np.vstack([first_values, 2**second_values]),
        label=[*first_labels, *second_labels],
        cohort=np.arange(40) // 20,
    )
    study = Study.from_inputs(data, "label")
    plan = make_plan(["ensemble"], Config(inner_folds=2), 600)
    local_run = run_training(study, plan, CVSettings(2), "local")
    ray_run = run_training(study, plan, CVSettings(2), "ray")
    assert ray_run.assessment.evaluation.batch == local_run.assessment.evaluation.batch
    assert ray_run.model.fingerprint == local_run.model.fingerprint
    new_data = expression(lab_samples(3)[0])
    expected = local_run.model.predict_proba(new_data)
    assert_allclose(ray_run.model.predict_proba(new_data), expected, atol=TOLERANCE)


@pytest.mark.parametrize("method", ["ensemble", "pgso+svm"])
@pytest.mark.slow
def test_folds_as_ray_tasks_match_local_run(ray_engine, simulate, monkeypatch, method):
    monkeypatch.setattr("ray_micro.engine.workload.MIN_DISTRIBUTED_SECONDS", 0)
    monkeypatch.setattr("ray_micro.engine.ray_engine.TASK_SECONDS", 0.01)
    study = Study.from_inputs(*simulate(n=30, genes=2500), batches=np.arange(30) % 3)
    plan = make_plan([method], Config(inner_folds=2), 2500)
    cv = CVSettings(3, repeats=7)
    local_run = run_training(study, plan, cv, "local")
    ray_run = run_training(study, plan, cv, "ray")
    expected = local_run.assessment.evaluation
    actual = ray_run.assessment.evaluation
    assert_allclose(actual.probabilities, expected.probabilities, atol=TOLERANCE)
    assert actual.batch == expected.batch
    expected_frequencies = [record.selection_frequency for record in local_run.signature.genes]
    actual_frequencies = [record.selection_frequency for record in ray_run.signature.genes]
    assert actual_frequencies == expected_frequencies
    assert_allclose(ray_run.swarm_history, local_run.swarm_history)
    assert ray_run.model.fingerprint == local_run.model.fingerprint


def test_ray_workers_merge_blocks_in_fixed_order(ray_engine):
    matrix = ArrayMatrix(np.zeros((1, 70 * TILE_GENE_COUNT), np.float32))

    def trace_reduction(engine, block_count):
        shards = engine.shard_matrix(matrix, min_block_count=block_count)
        return shards.reduce(lambda _, gene_index: gene_index, lambda left, right: (left, right))

    with open_engine("local") as local_engine:
        expected = trace_reduction(local_engine, 1)
    assert trace_reduction(ray_engine, 70) == expected
    shards = ray_engine.shard_matrix(matrix, min_block_count=2)
    assert shards.reduce(lambda *_: 0, lambda *_: os.getpid()) != os.getpid()


def test_reduce_preserves_callers_data_context(ray_engine):
    from ray.data import DataContext

    def get_settings():
        context = DataContext.get_current()
        return {
            "backpressure": context.get_config("backpressure_policies.enabled"),
            "preserve_order": context.execution_options.preserve_order,
            "max_block_size": context.target_max_block_size,
        }

    initial_settings = get_settings()
    shards = ray_engine.shard_matrix(ArrayMatrix(np.ones((3, 2 * TILE_GENE_COUNT), np.float32)))
    assert shards.reduce(lambda tile, _: tile.sum(), np.add) == 6 * TILE_GENE_COUNT
    assert get_settings() == initial_settings
    assert initial_settings["backpressure"] is None
